"""Running jobs on Ray Train. Starting a trainer is slow, so each one stays and takes job after job."""

import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from icl_ray.cluster.connection import PATIENCE
from icl_ray.cluster.resources import Share
from icl_ray.cluster.spool import Spool
from icl_ray.cluster.stage import Stage
from icl_ray.cluster.worker import ticket, work
from icl_ray.errors import cause
from icl_ray.job import Job
from icl_ray.progress import Watcher

DEATHS = 3
"""A job that loses this many workers has failed."""


def run_on_ray(stage: Stage, watcher: Watcher) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each job's index and outcome (`error`, `node`), as it ends."""
    jobs = stage.jobs
    groups: dict[Share, list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        groups[stage.capacity.share(job, len(jobs))].append(index)
    while groups:
        share = min(groups, key=lambda share: share.gpu)
        crew = _Crew(stage, share, {index: jobs[index] for index in groups.pop(share)})
        for index, outcome in crew.run(watcher):
            if outcome.get("out_of_memory") and (larger := share.larger()):
                groups[larger].append(index)
            else:
                yield index, outcome


class _Crew:
    """Trainers of one size, working through one spool."""

    def __init__(self, stage: Stage, share: Share, jobs: dict[int, Job]) -> None:
        self.stage, self.share, self.open = stage, share, set(jobs)
        self.spool = Spool(Path(tempfile.mkdtemp(dir=stage.folder)))
        self.deaths: Counter[int] = Counter()
        self.trouble = f"the cluster did not give {share} in {PATIENCE / 60:.0f} minutes"
        for index, job in jobs.items():
            self.spool.add(index, ticket(job))

    def run(self, watcher: Watcher) -> Iterator[tuple[int, dict[str, Any]]]:
        count = min(len(self.open), self.stage.capacity.slots(self.share))
        slots = [threading.Thread(target=self._slot, args=(f"slot-{n}",), daemon=True) for n in range(count)]
        for slot in slots:
            slot.start()
        busy = time.monotonic()
        while self.open:
            alive, running = any(slot.is_alive() for slot in slots), self.spool.held()
            busy = time.monotonic() if running else busy
            outcomes = self.spool.collect()
            for index in {*running, *outcomes} & self.open:
                self.spool.progress(index).relay(watcher(index))
            if not alive or time.monotonic() - busy > PATIENCE:
                outcomes = {index: {"error": self.trouble} for index in self.open} | outcomes
            for index in outcomes.keys() & self.open:
                self.open.remove(index)
                yield index, outcomes[index]
            time.sleep(0.1)
        for slot in slots:  # a trainer that is cut off leaves its resources reserved on a cluster that lives on
            slot.join(0 if self.stage.private else 30)

    def _slot(self, slot: str) -> None:
        idle_failures, attempt = 0, 0
        while self.open and self.spool.waiting() and idle_failures < DEATHS:
            attempt += 1
            waiting = len(self.spool.waiting())
            try:
                self._trainer(slot, attempt).fit()
            except Exception as error:  # a worker or its node died
                self.trouble = f"its worker died ({cause(error)[-300:]})"
                idle_failures += len(self.spool.waiting()) == waiting
                for index in self.spool.held(slot):
                    self.deaths[index] += 1
                    if self.deaths[index] < DEATHS:
                        self.spool.give_back(slot, index)
                    else:
                        self.spool.close(slot, index, {"error": self.trouble})

    def _trainer(self, slot: str, attempt: int) -> Any:
        share, folder = self.share, str(self.spool.folder)
        order = self.stage.order(share) | {"spool": folder, "slot": slot}
        resources = {"CPU": share.cpu} | ({"GPU": share.gpu} if share.gpu else {})
        options = {
            "train_loop_config": order,
            "scaling_config": ray.train.ScalingConfig(
                num_workers=share.workers, use_gpu=bool(share.gpu), resources_per_worker=resources
            ),
            "run_config": ray.train.RunConfig(name=f"trainer-{slot}-{attempt}", storage_path=folder),
        }
        if share.workers == 1:  # it needs no process group, and its controller then starts without PyTorch
            return DataParallelTrainer(work, **options)
        from ray.train.torch import TorchConfig, TorchTrainer

        # NCCL cannot put two workers on one GPU.
        return TorchTrainer(work, torch_config=TorchConfig(backend="nccl" if share.gpu == 1 else "gloo"), **options)
