"""Scoring images with a method, and keeping the scores so that inference settings can change without training."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icl_ray.data.examples import Batch
from icl_ray.files import atomic
from icl_ray.methods.base import Method
from icl_ray.progress import SCORING
from icl_ray.training.feed import Feed
from icl_ray.training.metrics import accuracy_by_task, ranked, within_task
from icl_ray.training.plan import Training

EMBEDDED_CLASSES, EMBEDDED_IMAGES = 20, 1000


@torch.no_grad()
def apply(function: Callable[[Batch], Tensor], feed: Feed, groups: list[np.ndarray], batch_size: int) -> np.ndarray:
    """One row for each catalog row of the groups. No batch spans two groups."""
    parts = [rows[start : start + batch_size] for rows in groups for start in range(0, len(rows), batch_size)]
    outputs, done, total = [], 0, sum(map(len, parts))
    for rows in parts:
        outputs.append(function(feed.unlabelled(rows)).float())
        feed.progress(SCORING, done := done + len(rows), total)
    return torch.cat(outputs).cpu().numpy()


def score(method: Method[Any], feed: Feed, groups: list[np.ndarray], batch_size: int) -> np.ndarray:
    if not any(map(len, groups)):
        return np.zeros((0, method.seen), np.float32)
    scores = apply(lambda batch: method.scores(batch)[:, : method.seen], feed, groups, batch_size)
    if not np.isfinite(scores).all():
        raise FloatingPointError(f"the scores are not finite after task {method.task + 1}")
    return scores


def evaluate(
    method: Method[Any], feed: Feed, training: Training
) -> tuple[dict[str, list[float]], dict[str, np.ndarray]]:
    """This task's rows of the matrices, and the arrays to keep."""
    stream, size = training.stream, training.eval_batch_size
    tasks = stream.tasks[: method.task + 1]
    arrays = {
        name: score(method, feed, [split.of(task).rows for task in tasks], size)
        for name, split in {"test": stream.test, "calibration": stream.calibration}.items()
    }
    scores, labels = arrays["test"], stream.test.of(range(method.seen)).labels
    correct = {
        "class_il": scores.argmax(1) == labels,
        "task_il": within_task(scores, labels, tasks).argmax(1) == labels,
        "top5": (ranked(scores, 5) == labels[:, None]).any(1),
    }
    if method.task in (0, len(stream.tasks) - 1):
        arrays |= _embeddings(method, feed, training)
    return {name: accuracy_by_task(hits, labels, tasks) for name, hits in correct.items()}, arrays


def _embeddings(method: Method[Any], feed: Feed, training: Training) -> dict[str, np.ndarray]:
    if type(method).embed is Method.embed:
        return {}
    sample = training.stream.test.of(range(min(method.seen, EMBEDDED_CLASSES)))
    keep = np.sort(np.random.default_rng(0).permutation(len(sample))[:EMBEDDED_IMAGES])
    embeddings = apply(method.embed, feed, [sample.rows[keep]], training.eval_batch_size)  # type: ignore[arg-type]
    arrays = {"embeddings": embeddings, "embedding_labels": sample.labels[keep]}
    if (vectors := method.class_vectors()) is not None:
        arrays["class_vectors"] = vectors[:EMBEDDED_CLASSES].detach().float().cpu().numpy()
    return arrays


def scores_file(folder: Path, task: int) -> Path:
    return folder / f"scores-{task}.npz"


def save_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def load_arrays(folder: Path, task: int) -> dict[str, np.ndarray]:
    with np.load(scores_file(folder, task)) as file:
        return dict(file)
