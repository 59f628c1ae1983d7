"""What a method receives: batches of named tensors, and lazy collections of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from icl_ray.progress import READING, Progress, silent


class Batch(dict[str, Tensor]):
    """Tensors with one row an image: `x`, `y`, and whatever else the method asked for or stored."""

    @property
    def x(self) -> Tensor:
        """uint8 pixels (N, 3, H, W), or stored tokens (N, T, D) when the backbone is frozen."""
        return self["x"]

    @property
    def y(self) -> Tensor:
        """Labels, numbered in the order that classes arrive. Absent from batches that are being scored."""
        return self["y"]

    def take(self, rows: Tensor | slice) -> "Batch":
        return Batch({name: tensor[rows] for name, tensor in self.items()})

    def sample(self, count: int) -> "Batch":
        """Up to `count` rows without replacement."""
        return self.take(torch.randperm(len(self.y))[:count]) if self else self

    def to(self, device: torch.device) -> "Batch":
        return Batch({name: tensor.to(device, non_blocking=device.type == "cuda") for name, tensor in self.items()})

    def __add__(self, other: "Batch") -> "Batch":
        """The rows of both, for the names that they share. An empty `Batch()` adds nothing."""
        if not (self and other):
            return self or other
        return Batch({name: torch.cat([tensor, other[name]]) for name, tensor in self.items() if name in other})


@dataclass(frozen=True)
class Examples:
    """Labelled images that are read when asked for."""

    labels: Tensor
    """On the CPU."""
    take: Callable[[Tensor], Batch]
    """The batch at those positions, on the run's device."""
    progress: Progress = silent

    @staticmethod
    def of(batch: Batch) -> "Examples":
        return Examples(batch.y.cpu(), batch.take)

    def __len__(self) -> int:
        return len(self.labels)

    def batches(self, size: int = 256) -> Iterator[Batch]:
        """All of them, in order."""
        for start in range(0, len(self), size):
            self.progress(READING, start, len(self))
            yield self.take(torch.arange(start, min(start + size, len(self))))
        self.progress(READING, len(self), len(self))

    def select(self, rows: Tensor) -> "Examples":
        """Those at the given positions, or under the given mask."""
        chosen = torch.arange(len(self))[rows.cpu()]
        return Examples(self.labels[chosen], lambda positions: self.take(chosen[positions]))

    def __add__(self, other: "Examples | Batch") -> "Examples":
        if not len(other):
            return self
        second = Examples.of(other) if isinstance(other, Batch) else other

        def take(positions: Tensor) -> Batch:
            later = positions >= len(self)
            if later.all() or not later.any():
                return second.take(positions - len(self)) if later.all() else self.take(positions)
            joined = self.take(positions[~later]) + second.take(positions[later] - len(self))
            return joined.take(later.argsort(stable=True).argsort())

        return Examples(torch.cat([self.labels, second.labels]), take)
