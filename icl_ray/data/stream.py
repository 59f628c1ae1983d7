"""The task stream as plain data: which classes come when, and which images play which part."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from icl_ray.data.datasets import DataSettings
from icl_ray.data.images import Catalog, rows_by_class
from icl_ray.errors import UserError, nearest
from icl_ray.files import fingerprint
from icl_ray.settings import Settings

_VALIDATION_SEED, _ORDER_SEED = 10, 11


class StreamSettings(Settings):
    tasks: PositiveInt | None = None
    """Number of tasks, a large first one included. By default 10, or fewer so that each has two classes."""
    first_task: PositiveInt | None = None
    """Classes in a large first task."""
    sizes: list[PositiveInt] | None = None
    """Classes in each task, in place of `tasks` and `first_task`."""
    order: Literal["natural", "seeded"] | list[str] = "natural"
    """The class order, or a list of class names or numbers."""
    seed: NonNegativeInt = 1993
    """Of the seeded order, drawn as NumPy's legacy generator does, which gives the published orders."""


@dataclass(frozen=True)
class Split:
    """Images with their labels, task by task. A label is the class's place in the class order."""

    rows: np.ndarray
    """Into the catalog."""
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def of(self, classes: range) -> "Split":
        keep = (self.labels >= classes.start) & (self.labels < classes.stop)
        return Split(self.rows[keep], self.labels[keep])


@dataclass(frozen=True)
class Stream:
    catalog: Catalog
    order: list[int]
    tasks: list[range]
    """The labels of each task."""
    train: Split
    test: Split
    """What is evaluated: the test images, or the validation images."""
    calibration: Split
    """Training-side images kept from the method, for fitting System 2's rule."""
    drawn: list[np.ndarray]
    """The rows of `train`, class by class, in the order that subsets take them."""

    def fewer(self, per_class: int) -> Split:
        """What `train` would be with a smaller `data.train_per_class`: the same images in the same order."""
        return _split([rows[:per_class] for rows in self.drawn], self.tasks)

    @property
    def class_names(self) -> list[str]:
        return [self.catalog.class_names[label] for label in self.order]

    @cached_property
    def content(self) -> str:
        """A hash of the labelled images in use, whatever their order and whether they calibrate or train."""
        sides = (np.concatenate([self.train.rows, self.calibration.rows]), self.test.rows)
        labelled = (zip(self.catalog.hashes[rows], self.catalog.labels[rows].tolist(), strict=True) for rows in sides)
        return fingerprint([sorted(side) for side in labelled])

    @cached_property
    def fingerprint(self) -> str:
        splits = (self.train, self.test, self.calibration)
        parts = [(self.catalog.hashes[split.rows].tolist(), split.labels.tolist()) for split in splits]
        return fingerprint(parts, self.class_names, [len(task) for task in self.tasks])


def make_stream(
    catalog: Catalog, data: DataSettings, settings: StreamSettings, validation: bool = False, calibration: int = 0
) -> Stream:
    """`calibration` is a total; no class gives more than a tenth of its training images to it."""
    order = _class_order(catalog.class_names, settings)
    if data.classes and data.classes > len(order):
        raise UserError(f"data.classes={data.classes}, but the dataset has {len(order)} classes")
    order = order[: data.classes]
    if len(order) < 2:
        raise UserError(f"the dataset has only the class {catalog.class_names[order[0]]!r}; it needs two or more")
    ends = np.cumsum(_task_sizes(len(order), settings)).tolist()
    tasks = [range(start, stop) for start, stop in zip([0, *ends], ends, strict=False)]
    by_class = rows_by_class(catalog.labels, len(catalog.class_names))
    parts = []
    for place, label in enumerate(order):
        rows = by_class[label]
        train = _shuffled(rows[~catalog.is_test[rows]], data.seed, label)[: data.train_per_class]
        test = _shuffled(rows[catalog.is_test[rows]], data.seed, label)[: data.test_per_class]
        if validation:
            test, train = np.split(_shuffled(train, _VALIDATION_SEED, label), [max(1, len(train) // 10)])
        if not (len(train) and len(test)):
            lacking = "test" if len(train) else "training"
            raise UserError(f"class {catalog.class_names[label]!r} has too few images: none is left for {lacking}")
        held = min(len(train) // 10, (calibration + place) // len(order))
        parts.append((train[held:], test, train[:held]))
    drawn, tested, held_out = map(list, zip(*parts, strict=True))
    return Stream(catalog, order, tasks, _split(drawn, tasks), _split(tested, tasks), _split(held_out, tasks), drawn)


def _shuffled(rows: np.ndarray, *seed: int) -> np.ndarray:
    return rows[np.random.default_rng(seed).permutation(len(rows))]


def _split(by_class: list[np.ndarray], tasks: list[range]) -> Split:
    """Tasks in order, with the classes of each mixed."""
    rows, labels = np.concatenate(by_class), np.repeat(np.arange(len(by_class)), list(map(len, by_class)))
    parts = np.split(np.arange(len(rows)), np.searchsorted(labels, [task.stop for task in tasks[:-1]]))
    mixed = np.concatenate([_shuffled(part, _ORDER_SEED, index) for index, part in enumerate(parts)])
    return Split(rows[mixed], labels[mixed])


def _class_order(names: list[str], settings: StreamSettings) -> list[int]:
    if settings.order == "natural":
        return list(range(len(names)))
    if settings.order == "seeded":
        return np.random.RandomState(settings.seed).permutation(len(names)).tolist()
    by_name = {name: label for label, name in enumerate(names)}
    by_number = {str(label): label for label in range(len(names))}
    label_of = by_name if set(settings.order) <= by_name.keys() else by_name | by_number
    for item in settings.order:
        if item not in label_of:
            raise UserError(f"stream.order names the unknown class {item!r}; {nearest(item, names)}")
    order = [label_of[item] for item in settings.order]
    if sorted(order) != list(range(len(names))):
        raise UserError(f"stream.order must list each of the {len(names)} classes once; it has {len(order)} entries")
    return order


def _task_sizes(classes: int, settings: StreamSettings) -> list[int]:
    if settings.sizes:
        if sum(settings.sizes) != classes:
            raise UserError(f"stream.sizes adds up to {sum(settings.sizes)}, but there are {classes} classes")
        if settings.tasks not in (None, len(settings.sizes)) or settings.first_task not in (None, settings.sizes[0]):
            raise UserError("stream.sizes disagrees with stream.tasks or stream.first_task; give one or the other")
        return settings.sizes
    first = [settings.first_task] if settings.first_task else []
    rest = classes - sum(first)
    tasks = settings.tasks or len(first) + min(10, max(1, rest // 2))
    later = tasks - len(first)
    if later > rest or (later == 0 and rest):
        given = f"stream.tasks={tasks}" + (f" with stream.first_task={first[0]}" if first else "")
        raise UserError(f"cannot split {classes} classes by {given}")
    return first + [rest // later + (index < rest % later) for index in range(later)]
