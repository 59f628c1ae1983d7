"""BiC (Wu et al., CVPR 2019)."""

from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from icl_ray.data.examples import Batch, Examples
from icl_ray.errors import UserError
from icl_ray.methods.base import Setup, Task
from icl_ray.methods.exemplars import ExemplarMethod, Exemplars, ExemplarSettings, embed_all, first_of_each
from icl_ray.methods.gradient import Share
from icl_ray.methods.losses import mixed_with_distillation
from icl_ray.models.heads import LinearHead


class BiCSettings(ExemplarSettings):
    epochs: PositiveInt = 250
    drops: list[Share] = [0.4, 0.6, 0.8]
    weight_decay: NonNegativeFloat = 2e-4
    correction_epochs: PositiveInt = 200
    """Passes over the held-out exemplars to fit α and β."""
    correction_lr: PositiveFloat = 0.01
    """Their rate."""


class CorrectedHead(LinearHead):
    """The newest task's logits become α·z + β. Earlier corrections are absorbed through the teacher."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.correction = nn.Parameter(torch.tensor([1.0, 0.0]), requires_grad=False)

    def grow(self, classes: int) -> None:
        super().grow(classes)
        self.correction.data = torch.tensor([1.0, 0.0])

    def forward(self, features: Tensor) -> Tensor:
        *old, new = (block(features) for block in self.blocks)
        return torch.cat([*old, self.correction[0] * new + self.correction[1]], 1)


class BiC(ExemplarMethod[BiCSettings]):
    """Bias correction: fits two numbers for the new classes' logits on a balanced hold-out."""

    Settings = BiCSettings

    def __init__(self, settings: BiCSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.held_out = Exemplars()

    @classmethod
    def check(cls, settings: Any, setup: Setup) -> None:
        super().check(settings, setup)
        if settings.buffer < 2 * setup.classes:
            raise UserError(f"bic needs method.buffer of at least {2 * setup.classes}: it holds out one image a class")

    def make_head(self) -> CorrectedHead:
        return CorrectedHead(self.setup.spec.width)

    def loss(self, batch: Batch) -> Tensor:
        logits = self.net(x := self.augment(batch.x))
        return mixed_with_distillation(logits, batch.y, self.teacher(x) if self.old else None)

    def train_task(self, task: Task) -> None:
        labels = task.train.labels
        fewest = int(labels.bincount()[self.old :].min())
        held = max(1, min(self.quota, fewest) // 10)
        mask = first_of_each(labels, held) & ~first_of_each(labels.flip(0), 1).flip(0)  # never a class's last image
        self.held_out.add(task.train.take(torch.where(mask)[0]), held)
        self.fit(task, task.train.select(~mask) + self.buffer.contents)
        if self.old:
            self.correct(task)
        self.buffer.herd(task.train.select(~mask), self.embed, self.quota - held)

    def correct(self, task: Task) -> None:
        head, held, epochs = self.net.head, self.held_out.contents, self.settings.correction_epochs
        features = Examples.of(Batch(x=embed_all(Examples.of(held), self.embed), y=held.y))

        def loss(batch: Batch) -> Tensor:
            return F.cross_entropy(head(batch.x), batch.y) + 0.05 * head.correction[1] ** 2

        lr, schedule = self.settings.correction_lr, self.schedule(epochs)
        self.tune(task, features, loss, [head.correction], epochs=epochs, lr=lr, schedule=schedule)
