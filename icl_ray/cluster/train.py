"""Running jobs on Ray Train. Starting a trainer is slow, so each one stays and takes job after job."""

import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from icl_ray.cluster.connection import PATIENCE, Cluster, import_path
from icl_ray.cluster.resources import Capacity, Share
from icl_ray.cluster.spool import Spool
from icl_ray.cluster.worker import work
from icl_ray.errors import cause
from icl_ray.files import home
from icl_ray.job import Job
from icl_ray.progress import Watcher

DEATHS = 3
"""A job that loses this many workers has failed."""


class Stage:
    """A connected cluster with the pools that some jobs need, and room for those jobs beside them."""

    def __init__(self, cluster: Cluster, jobs: Sequence[Job], parallel: int | None) -> None:
        (home() / "spool").mkdir(parents=True, exist_ok=True)
        temporary = tempfile.TemporaryDirectory(dir=home() / "spool", ignore_cleanup_errors=True)
        self.folder = Path(cluster.enter_context(temporary))
        cluster.check_paths({self.folder, *(job.config.data.path for job in jobs if job.config.data.path)})
        self.linger = 0 if cluster.private else 30
        self.pools: dict[str, str] = {}
        self._nudged, pool_gpus = time.monotonic(), 0.0
        for identity, model in {job.model.identity: job.model for job in jobs if job.model}.items():
            from icl_ray.cluster import pool

            name = self.pools[identity] = cluster.enter_context(pool.pool_for(model))
            if model.device == "cuda" or name == pool.shared_name(model):
                pool_gpus += pool.reserve(name, max(job.config.system2.timeout for job in jobs))
        self.capacity = Capacity(parallel, pool_gpus)

    def keep_pools_awake(self) -> None:
        if self.pools and time.monotonic() - self._nudged > 5:
            from icl_ray.cluster.pool import nudge

            self._nudged = time.monotonic()
            for name in self.pools.values():
                nudge(name)


def run_on_ray(
    cluster: Cluster, jobs: Sequence[Job], watcher: Watcher, parallel: int | None = None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each job's index and outcome (`error`, `node`), as it ends."""
    stage = Stage(cluster, jobs, parallel)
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
            self.spool.add(index, {"config": job.config.flat(), "identity": job.identity})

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
            self.stage.keep_pools_awake()
            time.sleep(0.1)
        for slot in slots:  # a trainer that is cut off leaves its resources reserved on a cluster that lives on
            slot.join(self.stage.linger)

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
        order = {"spool": folder, "slot": slot, "pools": self.stage.pools, "path": import_path()}
        resources = {"CPU": share.cpu} | ({"GPU": share.gpu} if share.gpu else {})
        options = {
            "train_loop_config": order | {"cpu": share.cpu, "workers": share.workers},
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
