"""BiMeCo (Nie et al., CVPR 2023). Its authors released no code: this follows an unofficial description."""

import copy
from math import ceil
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F
from torch.optim import Optimizer

from icl_ray.data.examples import Batch
from icl_ray.methods.base import Task
from icl_ray.methods.exemplars import ExemplarMethod, ExemplarSettings
from icl_ray.methods.gradient import Share, move_towards


class BiMeCoSettings(ExemplarSettings):
    epochs: PositiveInt = 1
    optimizer: Literal["sgd", "adam", "adamw"] = "adam"
    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0
    drops: list[Share] = []
    buffer: NonNegativeInt = 500
    short_weight: NonNegativeFloat = 1.5
    """λ_S, of the short-term network's loss."""
    long_weight: NonNegativeFloat = 2.5
    """λ_L, of the long-term network's loss."""
    distillation: NonNegativeFloat = 4
    """λ_D, of the summed squared distance between their unit features."""
    keep: Share = 0.15
    """m, the share of itself that the long-term network keeps over an epoch of averaging."""


class BiMeCo(ExemplarMethod[BiMeCoSettings]):
    """Bilateral memory consolidation (unofficial): a short-term network, and a long-term one on balanced batches."""

    Settings = BiMeCoSettings

    def grow(self) -> None:
        self.net.head.grow(self.seen - self.old)

    def loss(self, batch: Batch) -> Tensor:
        if not self.old:
            return super().loss(batch)
        count, settings = len(batch.y), self.settings
        short = batch + self.buffer.contents.sample(count)
        long = batch.take(slice(max(1, count * (self.seen - self.old) // self.seen))) + self.buffer.contents.sample(
            count
        )
        x, split = self.augment((short + long).x), len(short.y)
        short_features, long_features = self.short_term.backbone(x), self.net.backbone(x)
        return (
            settings.short_weight * F.cross_entropy(self.short_term.head(short_features[:split]), short.y)
            + settings.long_weight * F.cross_entropy(self.net.head(long_features[split:]), long.y)
            + settings.distillation * (F.normalize(short_features) - F.normalize(long_features)).square().sum()
        )

    def step(self, batch: Batch, optimizer: Optimizer) -> Tensor:
        loss = super().step(batch, optimizer)
        if self.old:
            move_towards(self.net.parameters(), self.short_term.parameters(), self.share)
        return loss

    def train_task(self, task: Task) -> None:
        self.share = 1 - self.settings.keep ** (1 / ceil(len(task.train) / self.settings.batch_size))
        self.short_term = copy.deepcopy(self.net)
        self.fit(task, task.train)
        del self.short_term
        self.remember(task.train)
