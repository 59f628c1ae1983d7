"""Accuracy matrices, and the metrics that derive from them. All are percentages."""

from collections.abc import Sequence

import numpy as np

Row = list[float] | None
Matrix = list[Row]
"""Row t holds the accuracy on tasks 0 to t after task t, or is None if that was not measured."""


def task_of(labels: np.ndarray, tasks: Sequence[range]) -> np.ndarray:
    return np.searchsorted([task.stop for task in tasks], labels, side="right")


def within_task(scores: np.ndarray, labels: np.ndarray, tasks: Sequence[range]) -> np.ndarray:
    """Task-IL scores: −∞ outside each image's own task."""
    return np.where(task_of(labels, tasks)[:, None] == task_of(np.arange(scores.shape[1]), tasks), scores, -np.inf)


def ranked(scores: np.ndarray, count: int) -> np.ndarray:
    """Each image's best classes, best first; ties go to the earlier class."""
    return np.argsort(-scores, axis=1, kind="stable")[:, :count]


def accuracy_by_task(correct: np.ndarray, labels: np.ndarray, tasks: Sequence[range]) -> list[float]:
    task = task_of(labels, tasks)
    return (100 * np.bincount(task, correct) / np.bincount(task)).tolist()


def summarise(matrix: Matrix, images: Sequence[int]) -> dict[str, float | None]:
    """`images` is the number of test images in each task. A metric whose rows are missing is None."""
    rows = [row for row in matrix if row is not None]
    by_task = [float(np.mean(row)) for row in rows]
    by_image = [float(np.average(row, weights=images[: len(row)])) for row in rows]
    final, complete, old = matrix[-1] is not None, len(rows) == len(matrix), range(len(matrix) - 1)

    def mean_if(known: bool, values: list[float]) -> float | None:
        return float(np.mean(values)) if known and values else None

    return {
        "final_accuracy": mean_if(final, by_task[-1:]),
        "final_accuracy_by_image": mean_if(final, by_image[-1:]),
        "average_incremental_accuracy": mean_if(complete, by_task),
        "average_incremental_accuracy_by_image": mean_if(complete, by_image),
        "forgetting": mean_if(complete, [max(r[j] for r in rows[j:-1]) - rows[-1][j] for j in old if complete]),
        "backward_transfer": mean_if(complete, [rows[-1][j] - rows[j][j] for j in old if complete]),
    }
