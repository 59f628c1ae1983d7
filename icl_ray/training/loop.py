"""The one task loop."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from icl_ray import hardware
from icl_ray.data.stream import Stream
from icl_ray.methods.base import Task
from icl_ray.models.compute import barrier, computing, is_leader, reseed
from icl_ray.progress import Progress, silent
from icl_ray.training import checkpoints
from icl_ray.training.evaluation import evaluate, save_arrays, scores_file
from icl_ray.training.feed import Feed
from icl_ray.training.fit import Fitter
from icl_ray.training.plan import Training

CHECKPOINT = "checkpoint.safetensors"

History = list[dict[str, Any]]
"""For each finished task: its rows of the matrices, its times and its sizes."""


def read_history(folder: Path) -> History:
    note = checkpoints.read_note(folder / CHECKPOINT)
    return note["history"] if note else []


def scored_rows(training: Training) -> np.ndarray:
    return np.concatenate([training.stream.test.rows, training.stream.calibration.rows])


def ignore_task(task: int) -> None:
    """Tell no one."""


def train(training: Training, progress: Progress = silent, evaluated: Callable[[int], None] = ignore_task) -> History:
    """Take the method through the tasks that its checkpoint does not cover.

    `evaluated` is told of each task, old or new, once its scores are on disk. A process that wants the same training
    waits for this one, and then finds it done.
    """
    folder, tasks = training.folder, training.stream.tasks
    with computing(training.learner.bf16, training.workers):
        leader = is_leader()
        progress, evaluated = (progress if leader else silent), (evaluated if leader else ignore_task)
        with FileLock(folder / "lock") if leader else nullcontext():
            barrier()
            history = read_history(folder)
            for index in range(len(history)):
                evaluated(index)
            if len(history) < len(tasks):
                _continue(training, history, progress, evaluated)
    return history


def make_task(stream: Stream, classes: range, feed: Feed, fit: Fitter) -> Task:
    return Task(
        feed.examples(stream.train.of(classes)), fit, lambda each: feed.examples(stream.fewer(each).of(classes))
    )


def _continue(training: Training, history: History, progress: Progress, evaluated: Callable[[int], None]) -> None:
    learner, stream, folder = training.learner, training.stream, training.folder
    started = time.perf_counter()
    feed = Feed(learner, stream.catalog, progress)
    extracted = feed.extract(stream.train.rows, scored_rows(training))
    extraction = {"images_extracted": extracted, "extraction_seconds": time.perf_counter() - started}
    method = learner.build(len(history))
    if history:
        checkpoints.load(folder / CHECKPOINT, method, checkpoints.own_optimizers(method))
    barrier()
    stored = learner.setup.spec.parameters if learner.inputs["x"] != "pixels" else 0
    for index in range(len(history), len(stream.tasks)):
        progress("Tasks", index, len(stream.tasks))
        last, started = index + 1 == len(stream.tasks), time.perf_counter()
        reseed(learner.seed, index)
        method.advance()
        entry: dict[str, Any] = {"class_il": None, "task_il": None, "top5": None, **extraction}
        extraction = {}
        if last or not method.offline:
            classes = range(method.seen) if method.offline else stream.tasks[index]
            method.learn(make_task(stream, classes, feed, Fitter(method, learner.seed, folder, progress)))
            learned = time.perf_counter()
            rows, arrays = evaluate(method.eval(), feed, training)
            entry |= rows | {"training_seconds": learned - started, "evaluation_seconds": time.perf_counter() - learned}
            if is_leader():
                save_arrays(scores_file(folder, index), arrays)
        entry["parameters"] = checkpoints.parameter_count(method) + stored
        entry["bytes_carried"] = checkpoints.bytes_carried(method)
        entry["hardware"] = hardware.describe(learner.setup.device.type)
        history.append(entry)
        if is_leader():
            optimizers = [] if last else checkpoints.own_optimizers(method)
            checkpoints.save(folder / CHECKPOINT, method, {"history": history}, optimizers)
            for stale in folder.glob("epochs-*"):
                stale.unlink()
        evaluated(index)
    progress("Tasks", len(stream.tasks), len(stream.tasks))
