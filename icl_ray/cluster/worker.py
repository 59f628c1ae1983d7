"""What runs inside a Ray worker. Heavy imports wait until then, as Ray's controller unpickles this too."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from icl_ray.cluster.connection import adopt_path
from icl_ray.cluster.spool import Spool
from icl_ray.errors import UserError, cause
from icl_ray.progress import Progress

if TYPE_CHECKING:
    from icl_ray.job import Job, Planner


def prepare_process(path: list[str], cpu: float) -> "Planner":
    """Returns a planner for settings in which the driver has already chosen the hardware."""
    import torch

    from icl_ray.job import Planner

    adopt_path(path)
    torch.set_num_threads(max(1, int(cpu)))
    return Planner(lambda device, precision: (device, precision))


def execute_on_cluster(job: "Job", pools: dict[str, str], progress: Progress, **hooks: Callable[[int], None]) -> None:
    from icl_ray.job import execute

    pool = None
    if job.model:
        from icl_ray.cluster.pool import PoolClient

        pool = PoolClient(pools[job.model.identity], job.config.system2.timeout)
    execute(job, pool, progress, **hooks)


def work(order: dict[str, Any]) -> None:
    """Take tickets until none is left. The workers of a data-parallel job all follow the first."""
    import torch

    from icl_ray.config import make_config

    planner = prepare_process(order["path"], order["cpu"])
    spool, slot, together = Spool(Path(order["spool"])), order["slot"], order["workers"] > 1
    while True:
        leader = not together or torch.distributed.get_rank() == 0
        taken = [spool.take(slot) if leader else None]
        if together:
            torch.distributed.broadcast_object_list(taken)
        if taken[0] is None:
            return
        index, ticket = taken[0]
        outcome: dict[str, Any] = {"node": ray.get_runtime_context().get_node_id(), "error": None}
        try:
            job = planner(make_config(ticket["config"]))
            if job.identity != ticket["identity"]:
                raise UserError("the worker's code, PyTorch version or data differ from the driver's")
            execute_on_cluster(job, order["pools"], spool.progress(index))
        except Exception as error:  # a failed run must not stop the others
            outcome |= {"error": cause(error), "out_of_memory": isinstance(error, torch.OutOfMemoryError)}
        if leader or outcome["error"]:
            spool.close(slot, index, outcome)
        if together and outcome["error"]:
            raise RuntimeError(outcome["error"])  # the others may be waiting for this worker, so the group must end
        torch.cuda.empty_cache()
