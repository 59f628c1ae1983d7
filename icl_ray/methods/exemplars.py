"""Herded exemplars, and the base of methods that train on them together with each task and a teacher."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from icl_ray.data.examples import Batch, Examples
from icl_ray.errors import UserError
from icl_ray.methods.base import Setup, Task
from icl_ray.methods.gradient import Distilling, GradientSettings, Share

Embed = Callable[[Batch], Tensor]


@torch.no_grad()
def embed_all(examples: Examples, embed: Embed) -> Tensor:
    return torch.cat([embed(batch) for batch in examples.batches(128)])


def class_means(features: Tensor, labels: Tensor, classes: range) -> Tensor:
    return torch.stack([features[labels == label].mean(0) for label in classes])


def herd(features: Tensor, count: int) -> Tensor:
    """Rows in the order that keeps their running mean closest to the mean of all."""
    features = F.normalize(features)
    mean, total = features.mean(0), torch.zeros_like(features[0])
    taken, order = torch.zeros(len(features), device=features.device), []
    for step in range(1, min(count, len(features)) + 1):
        order.append(row := (features @ (step * mean - total) - taken).argmax())  # unit rows: nearest is most aligned
        total, taken[row] = total + features[row], torch.inf
    return torch.stack(order).cpu()


def first_of_each(labels: Tensor, count: int) -> Tensor:
    """A mask of each class's first rows."""
    order = labels.argsort(stable=True)
    rank = torch.arange(len(labels), device=labels.device) - torch.searchsorted(labels[order], labels[order])
    return rank[order.argsort()] < count


def balanced(examples: Examples, count: int) -> Examples:
    """At most so many of each class, at random."""
    shuffled = examples.select(torch.randperm(len(examples)))
    return shuffled.select(first_of_each(shuffled.labels, count))


class Exemplars(nn.Module):
    """Images ranked within each class, so that a smaller quota keeps a prefix."""

    @property
    def contents(self) -> Batch:
        return Batch(self.named_buffers())

    def __len__(self) -> int:
        return len(self.contents.y) if self.contents else 0

    def add(self, batch: Batch, quota: int) -> None:
        """Take in a batch, and cut every class down to the quota."""
        joined = self.contents + batch
        for name, rows in joined.take(first_of_each(joined.y, quota)).items():
            self.register_buffer(name, rows)

    def herd(self, examples: Examples, embed: Embed, quota: int) -> None:
        features = embed_all(examples, embed)
        classes = (torch.where(examples.labels == label)[0] for label in examples.labels.unique())
        self.add(examples.take(torch.cat([rows[herd(features[rows], quota)] for rows in classes])), quota)


class ExemplarSettings(GradientSettings):
    epochs: PositiveInt = 160
    batch_size: PositiveInt = 128
    momentum: Share = 0.9
    weight_decay: NonNegativeFloat = 5e-4
    drops: list[Share] = [0.5, 0.75]
    buffer: NonNegativeInt = 2000
    """Exemplars in all."""
    memory: Literal["total", "per-class"] = "total"
    """Share the buffer among the classes seen so far, or give each class its final share from the start."""
    rule: Literal["head", "nearest-mean"] = "head"
    """Classify by the head, or by the nearest mean of exemplars."""


E = TypeVar("E", bound=ExemplarSettings)


class ExemplarMethod(Distilling[E]):
    """Each task: snapshot a teacher, widen the head, train on the task and the exemplars, herd."""

    def __init__(self, settings: E, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.buffer = Exemplars()
        self.means = torch.empty(0)

    @classmethod
    def check(cls, settings: Any, setup: Setup) -> None:
        super().check(settings, setup)
        if settings.buffer < setup.classes:
            raise UserError(f"method.buffer={settings.buffer} leaves some of the {setup.classes} classes no exemplar")

    @property
    def quota(self) -> int:
        return self.settings.buffer // (self.seen if self.settings.memory == "total" else self.setup.classes)

    def learn(self, task: Task) -> None:
        self.train_task(task)
        if self.settings.rule == "nearest-mean":
            kept = Examples.of(self.buffer.contents)
            features = F.normalize(embed_all(kept, self.embed))
            if self.buffer.contents.x.ndim == 4:
                features += F.normalize(embed_all(kept, lambda batch: self.embed(Batch(x=batch.x.flip(3)))))
            self.means = F.normalize(class_means(features, self.buffer.contents.y, range(self.seen)))

    def train_task(self, task: Task) -> None:
        self.fit(task, task.train + self.buffer.contents)
        self.remember(task.train)

    def remember(self, examples: Examples) -> None:
        self.buffer.herd(examples, self.embed, self.quota)

    def scores(self, batch: Batch) -> Tensor:
        if self.settings.rule == "head":
            return self.net(batch.x)
        return F.normalize(self.embed(batch)) @ self.means.T
