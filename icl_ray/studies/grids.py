"""Grids: every combination of some axes, each run once."""

from typing import Any

from icl_ray.errors import UserError
from icl_ray.job import Job, check_disk
from icl_ray.launch import Launcher, failure
from icl_ray.layout import Result
from icl_ray.reporting.labels import as_words
from icl_ray.settings import Flat, Source
from icl_ray.studies.axes import Design, read_design
from icl_ray.training.feed import Feed
from icl_ray.training.loop import read_history, scored_rows


def grid(
    *sources: Source,
    local: bool = False,
    force: bool = False,
    dry_run: bool = False,
    laptop: bool = False,
    parallel: int | None = None,
    quiet: bool = False,
    **settings: Any,
) -> list[Result]:
    """Run what is not finished of a grid, and return one result a run. A failed run has `status` and `error`.

    `dry_run` starts nothing, and gives each run's `status` as finished, started or waiting.
    `laptop` scales the grid down. `parallel` is the number of runs at once, by default as many as fit.
    """
    design = read_design([*sources, settings], laptop)
    if design.space or design.sweep:
        raise UserError("`space` and `sweep` belong to `icl-ray sweep`")
    with Launcher(local, parallel, quiet) as launcher:
        jobs = plan_points(launcher, design, design.points(list(design.axes)), force)
        if not dry_run:
            return launcher.run(jobs)
        launcher.display.note(f"{len(jobs)} runs; {check_disk(jobs) / 1e9:,.2f} GB of features to extract")
        return [_preview(job) for job in jobs]


def prepare(
    *sources: Source, dry_run: bool = False, features: bool = True, quiet: bool = False, **settings: Any
) -> int:
    """Fetch the data and weights of a run, grid or sweep, and extract its features here.

    Returns the bytes of features that were missing. `dry_run` and `features=False` leave them so.
    """
    design = read_design([*sources, settings])
    with Launcher(local=True, quiet=quiet) as launcher:
        jobs = plan_points(launcher, design, design.points(list(design.axes)))
        needed = check_disk(jobs)
        for training in (job.training for job in jobs if needed and features and not dry_run):
            feed = Feed(training.learner, training.stream.catalog, launcher.display.progress)
            feed.extract(training.stream.train.rows, scored_rows(training))
    return needed


def plan_points(launcher: Launcher, design: Design, points: list[Flat], force: bool = False) -> list[Job]:
    """The distinct jobs at those points. Every point's settings are checked before anything is fetched."""
    jobs: dict[tuple[str, str], Job] = {}
    point: Flat = {}
    try:
        configs = []
        for point in points:
            configs.append(design.config(point))
        for point, config in zip(points, configs, strict=True):  # noqa: B007 (the error names the point)
            if config:
                job = launcher.plan(config, force)
                jobs.setdefault((config.experiment, job.identity), job)
    except UserError as error:
        raise UserError(f"{error} (at {as_words(point)})" if point else str(error)) from None
    if not jobs:
        raise UserError("every run of the grid is excluded")
    return list(jobs.values())


def _preview(job: Job) -> Result:
    if job.finished() and (result := job.result()):
        return {"run_id": None} | result
    return failure(job, None, None, "started" if read_history(job.training.folder) else "waiting")
