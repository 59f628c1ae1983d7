"""EEIL (Castro et al., ECCV 2018)."""

from functools import partial

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from icl_ray.data.augment import Step
from icl_ray.data.examples import Batch, Examples
from icl_ray.methods.base import Snapshot, Task, trainable
from icl_ray.methods.exemplars import ExemplarMethod, ExemplarSettings
from icl_ray.methods.gradient import Share, dropping
from icl_ray.methods.losses import distillation


class EEILSettings(ExemplarSettings):
    epochs: PositiveInt = 480
    """The authors' 40 epochs over data that is augmented twelvefold."""
    drops: list[Share] = [0.25, 0.5, 0.75]
    weight_decay: NonNegativeFloat = 1e-4
    augment: list[Step] = ["crop", "flip", "brightness"]
    finetune_epochs: NonNegativeInt = 360
    """Of balanced fine-tuning."""
    finetune_lr: PositiveFloat = 0.01
    """Its rate."""
    noise: NonNegativeFloat = 0.3
    """The first deviation of the noise on the batch's summed gradient."""


class EEIL(ExemplarMethod[EEILSettings]):
    """End-to-end incremental learning: one distillation term for each old task, then balanced fine-tuning."""

    Settings = EEILSettings
    defaults = ExemplarMethod.defaults | {"backbone.name": "cifar-resnet32"}

    def distilled(self, logits: Tensor, teacher: Tensor, tasks: int) -> Tensor:
        sizes = list(self.setup.task_sizes[:tasks])
        pairs = zip(logits[:, : sum(sizes)].split(sizes, 1), teacher.split(sizes, 1), strict=True)
        return torch.stack([distillation(*pair) for pair in pairs]).sum()

    def loss(self, batch: Batch, tasks: int | None = None) -> Tensor:
        tasks = self.task if tasks is None else tasks
        loss = F.cross_entropy(logits := self.net(x := self.augment(batch.x)), batch.y)
        loss = loss + self.distilled(logits, self.teacher(x), tasks) if tasks else loss
        if self.settings.noise:  # this term is zero, and its gradient is the noise
            deviation = self.settings.noise / (1 + self.epochs_done // 12) ** 0.55 / self.settings.batch_size
            loss = loss + deviation * sum(((p - p.detach()) * torch.randn_like(p)).sum() for p in trainable(self))
        return loss

    def train_task(self, task: Task) -> None:
        self.epochs_done = 0
        self.fit(task, task.train + self.buffer.contents, after_epoch=self.count_epoch)
        self.remember(task.train)
        if self.old:
            self.teacher, epochs = Snapshot(self.net), self.settings.finetune_epochs
            self.tune(
                task,
                Examples.of(self.buffer.contents),
                partial(self.loss, tasks=self.task + 1),
                trainable(self),
                epochs=epochs,
                lr=self.settings.finetune_lr,
                schedule=dropping(epochs, [1 / 3, 2 / 3]),
            )

    def count_epoch(self, epoch: int) -> None:
        self.epochs_done = epoch + 1
