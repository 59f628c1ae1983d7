"""Ridge regression from running sums, which equals one fit on all data, and first-task adaptation in front of it."""

from dataclasses import replace
from typing import Any, Literal, TypeVar

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from icl_ray.data.examples import Batch
from icl_ray.methods.base import BatchSettings, Input, Setup, Task
from icl_ray.methods.frozen import FrozenMethod
from icl_ray.methods.losses import one_hot
from icl_ray.models.attachments import VITS, attach_adapters
from icl_ray.models.compute import precision
from icl_ray.models.features import AdaptedFeatures
from icl_ray.models.heads import CosineHead

_BLOCK = 1024


class Ridge(nn.Module):
    def __init__(self, width: int, device: torch.device) -> None:
        super().__init__()
        self.gram = torch.zeros(width, width, device=device)  # symmetric, so only its lower half is kept up to date
        self.sums = self.weights = torch.zeros(width, 0, device=device)

    def add(self, inputs: Tensor, labels: Tensor, classes: int) -> None:
        for start in range(0, len(self.gram), _BLOCK):
            stop = start + _BLOCK
            self.gram[start:stop, :stop].addmm_(inputs[:, start:stop].T, inputs[:, :stop])
        self.sums = F.pad(self.sums, (0, classes - self.sums.shape[1])) + inputs.T @ one_hot(labels, classes)

    def solve(self, penalty: float) -> None:
        """A penalty too small for float32 to tell from none is raised until the system can be solved."""
        penalty = max(penalty, 1e-8 * float(self.gram.trace()))
        for _ in range(8):
            matrix = self.gram.clone()
            matrix.diagonal().add_(penalty)
            factor, failed = torch.linalg.cholesky_ex(matrix)
            if not failed:
                break
            penalty *= 10
        self.weights = torch.cholesky_solve(self.sums, factor)


class RidgeSettings(BatchSettings):
    random_features: NonNegativeInt = 10_000
    """The width of the fixed random ReLU layer. With 0 there is none."""
    adapter: Literal["none", "adapter", "ssf"] = "none"
    """Modules in the ViT that learn from the first task alone. Each such training has features of its own."""
    adapter_per_class: PositiveInt | None = None
    """They learn from at most so many images of each class, which bounds their cost. By default from all."""
    epochs: PositiveInt = 20
    """Of that adaptation."""
    batch_size: PositiveInt = 48


R = TypeVar("R", bound=RidgeSettings)


class RidgeMethod(FrozenMethod[R]):
    def __init__(self, settings: R, setup: Setup) -> None:
        super().__init__(settings, setup)
        if settings.adapter != "none":
            self.adapters = attach_adapters(self.backbone.network, setup.spec.width, settings.adapter)
            self.adapted: AdaptedFeatures | None = None

    @classmethod
    def inputs(cls, settings: Any, frozen: bool) -> dict[str, Input]:
        return {"x": "features" if settings.adapter == "none" else "pixels"}

    @classmethod
    def check(cls, settings: Any, setup: Setup) -> None:
        super().check(settings, setup)
        if settings.adapter != "none":
            setup.require(settings.name, VITS)

    def tokens(self, batch: Batch) -> Tensor:
        if self.settings.adapter == "none":
            return batch.x
        self.adapted = self.adapted or AdaptedFeatures(
            self.backbone, self.adapters, self.settings.adapter, self.setup.pooling, precision()
        )
        return self.adapted(batch.x)

    def embed(self, batch: Batch) -> Tensor:
        return self.tokens(batch)[:, 0]

    def adapt(self, task: Task) -> None:
        if self.old or self.settings.adapter == "none":
            return
        if each := self.settings.adapter_per_class:
            task = replace(task, train=task.fewer(each))
        self.head, self.adapted = CosineHead(self.setup.spec.width), None
        self.head.grow(self.seen)
        self.to(self.setup.device).train_adapters(task)
        del self.head

    def train_adapters(self, task: Task) -> None:
        """Through `head`, which is then dropped."""
        raise NotImplementedError
