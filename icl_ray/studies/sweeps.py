"""Sweeps: choose settings on validation data, then score only the chosen ones on test."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from statistics import mean
from typing import Annotated, Any

from filelock import FileLock, Timeout
from pydantic import Field, NonNegativeInt

from icl_ray.errors import UserError
from icl_ray.files import fingerprint, home
from icl_ray.job import Job, check_disk
from icl_ray.launch import Launcher, failure
from icl_ray.layout import Result
from icl_ray.reporting.labels import REPLICATES, as_words
from icl_ray.reporting.tracking import as_text
from icl_ray.settings import Flat, Settings, Source, validate
from icl_ray.studies.axes import MAX_RUNS, Design, read_design
from icl_ray.studies.grids import plan_points
from icl_ray.studies.search import FullGrid, Optuna, corners

SIDE_BY_SIDE = ("stream.", "data.", "protocol", "experiment", "method.name", "method.buffer")
"""Settings that change the problem or the contestant. Each value gets a sweep of its own."""

_VALIDATION = {"eval.split": "validation"}


class SweepSettings(Settings):
    trials: Annotated[int, Field(ge=1, le=MAX_RUNS)] = 20
    """Of Optuna, for each sweep. Raise it to continue a finished one."""
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] | None = None
    """The objective is averaged over these. A `seed` axis does the same."""
    early_stopping: bool = False
    """Stop trials that lag behind the others after a task (ASHA)."""


def sweep(
    *sources: Source,
    dry_run: bool = False,
    laptop: bool = False,
    parallel: int | None = None,
    quiet: bool = False,
    **settings: Any,
) -> list[Result]:
    """Returns the trials' results on validation data, with `role` "trial", and the winners' on test, with "winner".

    `dry_run` only checks the file.
    """
    design = read_design([*sources, settings], laptop)
    options = validate(SweepSettings, design.sweep, "sweep.")
    groups, seeds, points = _sort_axes(design, options)
    with Launcher(False, parallel, quiet) as launcher:
        checked = [[group | point | seed | _VALIDATION for point in points for seed in seeds] for group in groups]
        examples = [plan_points(launcher, design, some) for some in checked]
        if any(job.config.workers > 1 for jobs in examples for job in jobs):
            raise UserError("a sweep runs each trial on one worker; set workers=1, and rerun the winner with more")
        check_disk(job for jobs in examples for job in jobs)
        if dry_run:
            return []
        results: dict[tuple[str, ...], list[Result]] = {}
        for group, jobs in zip(groups, examples, strict=True):
            if (key := tuple(job.identity for job in jobs)) not in results:  # an axis may not apply to this method
                results[key] = _Sweep(launcher, design, options, group, seeds, jobs).run(points)
        return [result for some in results.values() for result in some]


def _sort_axes(design: Design, options: SweepSettings) -> tuple[list[Flat], list[Flat], list[Flat]]:
    """What is compared, what is averaged, and the points to search (with `space`, its corners)."""
    for key, (kind, values) in list(design.space.items()):
        if key.startswith(SIDE_BY_SIDE) or key in REPLICATES:
            corners({key: (kind, values)})
            if kind not in ("choice", "int"):
                raise UserError(f"{key} is compared side by side, never optimised; give it a list of values")
            values = values if kind == "choice" else range(int(values[0]), int(values[1]) + 1)
            design.axes[key] = [{key: value} for value in values]
            del design.space[key]
    if options.seeds:
        design.axes["seed"] = [{"seed": seed} for seed in options.seeds[: 1 if design.laptop else None]]
    keys = {name: {key for bundle in axis for key in bundle} for name, axis in design.axes.items()}
    if "eval.split" in {*design.base, *design.overrides, *design.space}.union(*keys.values()):
        raise UserError("a sweep sets eval.split itself: trials use validation data, and the winner test data")
    averaged = [name for name in keys if keys[name] <= set(REPLICATES)]
    others = [name for name in keys if name not in averaged]
    compared = [name for name in others if design.space or any(key.startswith(SIDE_BY_SIDE) for key in keys[name])]
    searched = corners(design.space) or design.points([name for name in others if name not in compared])
    return design.points(compared), design.points(averaged), searched


class _Sweep:
    """One search, for one combination of the settings that are compared."""

    def __init__(
        self,
        launcher: Launcher,
        design: Design,
        options: SweepSettings,
        group: Flat,
        seeds: list[Flat],
        examples: list[Job],
    ) -> None:
        self.launcher, self.options = launcher, options
        self.group, self.seeds, self.examples = group, seeds, examples
        own = examples[0].config.flat()
        self.design = replace(design, space={key: value for key, value in design.space.items() if key in own})
        self.identity = fingerprint([job.identity for job in examples], self.design.space)
        self.title = f"sweep {as_words(group)}".strip()
        self.points: dict[int, Flat] = {}
        self.scored: list[tuple[float, Flat]] = []
        self.results: dict[str, Result] = {}

    def run(self, points: list[Flat]) -> list[Result]:
        folder, tracker = home() / "sweeps" / self.identity, self.launcher.tracker
        experiment = self.examples[0].config.experiment
        self.parent = tracker.find_or_create(experiment, self.identity, self.title, {"role": "sweep"}).info.run_id
        try:
            lock = FileLock(folder / "lock").acquire(blocking=False)
        except Timeout:
            raise UserError("the same sweep is already running") from None
        with lock:
            space = self.design.space
            self.search = Optuna(space, self.options.trials, folder) if space else FullGrid(points)
            for point in self.search.earlier():
                self._record(point)
            trials = self._unfinished()
            if first := next(trials, None):  # otherwise Ray need not start
                from icl_ray.cluster.tune import run_trials

                count, stopping = self.options.trials if space else len(points), self.options.early_stopping
                run_trials(self.launcher.stage(self.examples), count, chain([first], trials), self.ended, stopping)
        winners = []
        if self.scored:
            value, point = max(self.scored, key=lambda pair: (pair[0], repr(pair[1])))
            self.launcher.display.note(
                f"{self.title}: chose {as_words(point)} at {value:.2f} on validation; now on test"
            )
            winners = self.launcher.run(self._jobs(point, {}), self.parent)
            tracker.client.log_metric(self.parent, "best_validation_class_il", value)
            tracker.client.set_tag(self.parent, "chosen", as_text(point))
        tracker.client.set_terminated(self.parent, "FINISHED" if winners else "FAILED")
        return [r | {"role": "trial"} for r in self.results.values()] + [r | {"role": "winner"} for r in winners]

    def ended(self, number: int, error: str | None) -> None:
        """A trial that gave no error and has not finished was stopped early."""
        self.search.tell(number, self._record(self.points[number], error))

    def _jobs(self, point: Flat, split: Flat = _VALIDATION) -> list[Job]:
        configs = (self.design.config(self.group | point | seed | split) for seed in self.seeds)
        return list({job.identity: job for job in map(self.launcher.plan, filter(None, configs))}.values())

    def _unfinished(self) -> Iterator[tuple[int, list[Job]]]:
        for number, point in self.search.trials():
            self.points[number] = point
            if jobs := [job for job in self._jobs(point) if not job.finished()]:
                yield number, jobs
            else:
                self.ended(number, None)

    def _record(self, point: Flat, error: str | None = None) -> float | None:
        tracker, results = self.launcher.tracker, []
        for job in self._jobs(point):
            run_id = tracker.open(job, self.parent)
            if result := job.result():
                results.append(tracker.close(run_id, job, result))
            else:
                tracker.stop(run_id, "FAILED" if error else "KILLED", error or "stopped early")
                results.append(failure(job, run_id, error, "failed" if error else "stopped"))
            self.results[run_id] = results[-1]
        if not results or any(result["status"] != "finished" for result in results):
            self.launcher.display.note(f"{self.title}: {as_words(point)}: {error or 'no result'}")
            return None
        self.scored.append((value := mean(result["class_il"] for result in results), point))
        self.launcher.display.note(
            f"{self.title}: trial {len(self.scored)}, {as_words(point)}: {value:.2f} on validation"
        )
        return value
