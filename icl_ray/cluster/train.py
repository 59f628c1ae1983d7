"""Running jobs on Ray Train. Starting a trainer is slow, so each one stays and takes job after job."""

import itertools
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray

from icl_ray.cluster.connection import PATIENCE, beside_driver
from icl_ray.cluster.resources import Share
from icl_ray.cluster.spool import Spool
from icl_ray.cluster.stage import Stage
from icl_ray.cluster.trainers import Foreman
from icl_ray.cluster.worker import ticket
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
        self.trainers: dict[Any, str] = {}
        self.numbers, self.false_starts = itertools.count(), 0
        self.deaths: Counter[int] = Counter()
        self.trouble = f"the cluster did not give {share} in {PATIENCE / 60:.0f} minutes"
        for index, job in jobs.items():
            self.spool.add(index, ticket(job))

    def run(self, watcher: Watcher) -> Iterator[tuple[int, dict[str, Any]]]:
        count = min(len(self.open), self.stage.capacity.slots(self.share))
        self.foreman = ray.remote(Foreman).options(max_concurrency=count, **beside_driver()).remote()
        try:
            busy = time.monotonic()
            while self.open:
                self._bury()
                waiting = len(self.spool.waiting())
                for _ in range(min(waiting, count - len(self.trainers)) if self.false_starts < DEATHS * count else 0):
                    self._hire()
                running, outcomes = self.spool.held(), self.spool.collect()
                busy = time.monotonic() if running or outcomes else busy
                for index in {*running, *outcomes} & self.open:
                    self.spool.progress(index).relay(watcher(index))
                if not self.trainers or time.monotonic() - busy > PATIENCE:
                    outcomes = {index: {"error": self.trouble} for index in self.open} | outcomes
                for index in sorted(outcomes.keys() & self.open):
                    self.open.remove(index)
                    yield index, outcomes[index]
                time.sleep(0.1 if self.open else 0)
            if self.trainers:  # one that is cut off keeps its resources until the driver disconnects
                ray.wait(list(self.trainers), num_returns=len(self.trainers), timeout=30)
        finally:
            ray.kill(self.foreman)

    def _hire(self) -> None:
        slot = f"slot-{next(self.numbers)}"
        order = self.stage.order(self.share) | {"spool": str(self.spool.folder), "slot": slot}
        self.trainers[self.foreman.fit.remote(f"trainer-{slot}", order, self.share.gpu)] = slot

    def _bury(self) -> None:
        """Put back the job of each trainer that lost a worker or a node."""
        for ended in (
            ray.wait(list(self.trainers), num_returns=len(self.trainers), timeout=0)[0] if self.trainers else ()
        ):
            slot = self.trainers.pop(ended)
            try:
                ray.get(ended)
            except ray.exceptions.RayError as error:
                self.trouble = f"its worker died ({cause(error)[-300:]})"
                self.false_starts += not self.spool.used(slot)
            for index in self.spool.held(slot):
                self.deaths[index] += 1
                if self.deaths[index] < DEATHS:
                    self.spool.give_back(slot, index)
                else:
                    self.spool.close(slot, index, {"error": self.trouble})
