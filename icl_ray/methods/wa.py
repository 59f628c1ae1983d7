"""WA (Zhao et al., CVPR 2020)."""

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.optim import Optimizer

from icl_ray.data.examples import Batch
from icl_ray.methods.base import Task
from icl_ray.methods.exemplars import ExemplarMethod, ExemplarSettings
from icl_ray.methods.gradient import Share
from icl_ray.methods.losses import mixed_with_distillation
from icl_ray.models.heads import LinearHead


class WASettings(ExemplarSettings):
    epochs: PositiveInt = 170
    drops: list[Share] = [100 / 170, 120 / 170]
    warmup: Share = 0.06
    clamp: bool = True
    """Keep the head's weights non-negative."""


class WA(ExemplarMethod[WASettings]):
    """Weight aligning: after each task, scales the new classes' weights to the mean length of the old ones."""

    Settings = WASettings

    def make_head(self) -> LinearHead:
        return LinearHead(self.setup.spec.width, bias=False)

    def loss(self, batch: Batch) -> Tensor:
        logits = self.net(x := self.augment(batch.x))
        return mixed_with_distillation(logits, batch.y, self.teacher(x) if self.old else None)

    def step(self, batch: Batch, optimizer: Optimizer) -> Tensor:
        loss = super().step(batch, optimizer)
        for weight in self.net.head.parameters() if self.settings.clamp else ():
            weight.data.clamp_(min=0)
        return loss

    def train_task(self, task: Task) -> None:
        super().train_task(task)
        if self.old:
            self.align()

    @torch.no_grad()
    def align(self) -> None:
        *old, new = self.net.head.parameters()
        new *= torch.cat(old).norm(dim=1).mean() / new.norm(dim=1).mean().clamp(min=1e-12)
