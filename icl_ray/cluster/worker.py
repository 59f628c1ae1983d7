"""What runs inside a Ray worker. Heavy imports wait until then, as Ray's controller unpickles this too."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from icl_ray.cluster.connection import adopt_path
from icl_ray.cluster.spool import Spool
from icl_ray.errors import UserError, cause
from icl_ray.progress import Progress

if TYPE_CHECKING:
    from icl_ray.job import Job, Planner


def ticket(job: "Job") -> dict[str, Any]:
    """All that a worker is told of a job. It plans the job again, so a difference in code or data is caught."""
    return {"config": job.config.flat(), "identity": job.identity, "attempt": job.training.attempt}


@cache
def _planner() -> "Planner":
    from icl_ray.job import Planner

    return Planner(lambda device, precision: (device, precision))  # the driver has chosen them


def redeem(
    ticket: dict[str, Any],
    order: dict[str, Any],
    progress: Progress,
    evaluated: Callable[["Job", int], None] | None = None,
) -> dict[str, Any]:
    """Do a job, and return its outcome. `order` holds the driver's import `path`, its `pools` and the `cpu` count."""
    import torch

    from icl_ray.config import make_config
    from icl_ray.job import execute

    adopt_path(order["path"])
    torch.set_num_threads(max(1, int(order["cpu"])))
    outcome: dict[str, Any] = {"node": ray.get_runtime_context().get_node_id(), "error": None}
    try:
        job, pool = _planner()(make_config(ticket["config"]), attempt=ticket["attempt"]), None
        if job.identity != ticket["identity"]:
            raise UserError("the worker's code, PyTorch version or data differ from the driver's")
        if job.model:
            from icl_ray.cluster.pool_client import PoolClient

            pool = PoolClient(order["pools"][job.model.identity], job.config.system2.timeout)
        execute(job, pool, progress, lambda task: evaluated(job, task) if evaluated else None)
    except Exception as error:  # a failed run must not stop the others
        outcome |= {"error": cause(error), "out_of_memory": isinstance(error, torch.OutOfMemoryError)}
    torch.cuda.empty_cache()
    return outcome


def work(order: dict[str, Any]) -> None:
    """Take tickets until none is left. The workers of a data-parallel job all follow the first."""
    import torch.distributed as dist

    spool, slot, together = Spool(Path(order["spool"])), order["slot"], order["workers"] > 1
    leader = not together or dist.get_rank() == 0
    while True:
        taken = [spool.take(slot) if leader else None]
        if together:
            dist.broadcast_object_list(taken)
        if taken[0] is None:
            return
        index, job = taken[0]
        outcome = redeem(job, order, spool.progress(index))
        if leader or outcome["error"]:
            spool.close(slot, index, outcome)
        if together and outcome["error"]:
            raise RuntimeError(outcome["error"])  # the others may be waiting for this worker, so the group must end
