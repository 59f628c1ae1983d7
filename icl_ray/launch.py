"""Taking planned jobs to their ends, on Ray or in this process, and recording them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch

from icl_ray.errors import UserError, cause
from icl_ray.hardware import pick_here
from icl_ray.job import Job, Planner, check_disk, execute
from icl_ray.layout import Result
from icl_ray.reporting.tracking import Tracker, run_name
from icl_ray.terminal.display import Display

if TYPE_CHECKING:
    from icl_ray.cluster.stage import Stage


class Launcher(ExitStack):
    """Ray starts only if some job is left to do, and ends with the block."""

    def __init__(self, local: bool, parallel: int | None = None, quiet: bool = False) -> None:
        super().__init__()
        self.parallel, self.cluster = parallel, None
        self.display = self.enter_context(Display(quiet))
        if not local:
            from icl_ray.cluster.connection import Cluster

            self.cluster = self.enter_context(Cluster())
        self.plan = Planner(self.cluster.pick if self.cluster else pick_here, self.display.progress)

    @cached_property
    def tracker(self) -> Tracker:
        return Tracker()

    def stage(self, jobs: Sequence[Job]) -> "Stage":
        from icl_ray.cluster.stage import Stage

        assert self.cluster
        return Stage(self.cluster, jobs, self.parallel, self.display.note)

    def run(self, jobs: Sequence[Job], parent: str | None = None, raising: bool = False) -> list[Result]:
        """One result a job. A failure is a result too, unless `raising` lets a local one through to a debugger."""
        if not self.cluster and any(job.config.workers > 1 for job in jobs):
            raise UserError("workers above 1 need Ray; leave out --local")
        todo = _trainings_first(jobs, [index for index, job in enumerate(jobs) if not job.finished()])
        check_disk(jobs[index] for index in todo if not jobs[index].trained())
        tracker = self.tracker
        run_ids = [tracker.open(job, parent) for job in jobs]
        results: dict[int, Result] = {}

        def record(index: int, outcome: dict[str, Any]) -> None:
            job, run_id = jobs[index], run_ids[index]
            if not outcome["error"] and (result := job.result()):
                results[index] = tracker.close(run_id, job, result)
            else:
                tracker.stop(run_id, "FAILED", error := outcome["error"] or "it wrote no result")
                results[index] = failure(job, run_id, error)
            results[index] |= {"node": outcome.get("node"), "reused": index not in todo}

        for index in sorted(set(range(len(jobs))) - set(todo)):
            record(index, {"error": None})
        try:
            self.display.expect([run_name(jobs[index]) for index in todo], len(results))
            for place, outcome in self._outcomes([jobs[index] for index in todo], raising):
                record(todo[place], outcome)
                self.display.ended(place, results[todo[place]])
        except BaseException as error:
            for index in set(todo) - results.keys():
                tracker.stop(run_ids[index], "FAILED" if isinstance(error, Exception) else "KILLED", cause(error))
            raise
        return [results[index] for index in range(len(jobs))]

    def _outcomes(self, jobs: list[Job], raising: bool) -> Iterator[tuple[int, dict[str, Any]]]:
        if self.cluster and jobs:
            from icl_ray.cluster.train import run_on_ray

            yield from run_on_ray(self.stage(jobs), self.display.job)
            return
        threads = torch.get_num_threads()
        for index, job in enumerate(jobs):
            torch.set_num_threads(max(1, int(job.config.resources.cpu or threads)))
            error = None
            try:
                execute(job, progress=self.display.job(index))
            except Exception as failed:  # a failed run must not stop the others
                if raising:
                    raise
                error = cause(failed)
            finally:
                torch.set_num_threads(threads)
            yield index, {"error": error}


def failure(job: Job, run_id: str | None, error: str | None, status: str = "failed") -> Result:
    """The result of a job that has no numbers."""
    method = job.config.method
    blank = dict.fromkeys(("class_il", "task_il", "system1_class_il", "system1_task_il", "matrix"))
    about = {"run_id": run_id, "status": status, "error": error, "method": method.name, "preset": method.preset}
    return about | blank | {"config": job.config.flat()}


def _trainings_first(jobs: Sequence[Job], indices: list[int]) -> list[int]:
    """Jobs that share a training go last but for one, so that they do not hold slots while they wait for it."""
    seen: Counter[str] = Counter()
    turn = {}
    for index in indices:
        turn[index] = seen[jobs[index].training.identity]
        seen[jobs[index].training.identity] += 1
    return sorted(indices, key=turn.__getitem__)
