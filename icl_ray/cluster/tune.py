"""Running a sweep's trials on Ray Tune, in actors that are reused from trial to trial."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from icl_ray.cluster.connection import environment
from icl_ray.cluster.stage import Stage
from icl_ray.cluster.worker import redeem, ticket
from icl_ray.job import Job
from icl_ray.progress import silent
from icl_ray.training.loop import read_history

Ended = Callable[[int, str | None], None]

_QUIET = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def _trial(config: dict[str, Any]) -> None:
    def report(job: Job, task: int) -> None:
        if task + 1 < len(job.training.stream.tasks) and (row := read_history(job.training.folder)[task]["class_il"]):
            tune.report({"task": task + 1, "accuracy": mean(row)})  # it exits the thread if the trial is stopped

    error = None
    for index, job in enumerate(config["tickets"]):
        error = (
            error or redeem(job, config["order"], silent, report if config["stopping"] and not index else None)["error"]
        )
    tune.report({"error": error, "done": True})


class _Feeder(Searcher):
    """Hands Tune the sweep's next trial, and the sweep each trial's end. The sweep keeps its own state."""

    def __init__(self, trials: Iterator[tuple[int, list[Job]]], ended: Ended, common: dict[str, Any]) -> None:
        super().__init__(metric="accuracy", mode="max")
        self.trials, self.ended, self.common = trials, ended, common
        self.numbers: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        if (trial := next(self.trials, None)) is None:
            return Searcher.FINISHED
        self.numbers[trial_id] = trial[0]
        return self.common | {"tickets": [ticket(job) for job in trial[1]]}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        self.ended(self.numbers.pop(trial_id), "its worker died" if error else (result or {}).get("error"))

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run_trials(stage: Stage, count: int, trials: Iterator[tuple[int, list[Job]]], ended: Ended, stopping: bool) -> None:
    """`trials` yields each trial's number and jobs; `count` is about how many there will be."""
    share = max((stage.capacity.share(job, count) for job in stage.jobs), key=lambda share: (share.gpu, share.cpu))
    tasks = max(len(job.training.stream.tasks) for job in stage.jobs)
    scheduler = ASHAScheduler("task", "accuracy", "max", max_t=tasks + 1, reduction_factor=2) if stopping else None
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with environment(_QUIET), warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
        tune.Tuner(
            tune.with_resources(_trial, {"CPU": share.cpu, "GPU": share.gpu}),
            tune_config=tune.TuneConfig(
                search_alg=_Feeder(trials, ended, {"order": stage.order(share), "stopping": stopping}),
                scheduler=scheduler,
                num_samples=-1,
                max_concurrent_trials=stage.capacity.slots(share),
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="trials",
                storage_path=str(stage.folder),
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=2),
            ),
        ).fit()
