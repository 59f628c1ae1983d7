"""DER (Yan, Xie and He, CVPR 2021), without pruning. Not `derpp`, which is dark experience replay."""

import copy
from typing import Self

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from icl_ray.data.examples import Batch
from icl_ray.methods.base import Task
from icl_ray.methods.exemplars import ExemplarMethod, ExemplarSettings, balanced
from icl_ray.methods.gradient import Share, dropping
from icl_ray.methods.losses import old_or_which_new
from icl_ray.models.heads import Classifier


class DERSettings(ExemplarSettings):
    epochs: PositiveInt = 170
    drops: list[Share] = [100 / 170, 120 / 170]
    warmup: Share = 0.06
    finetune_epochs: NonNegativeInt = 30
    """Of retraining the head on balanced data."""
    temperature: PositiveFloat = 5
    """δ, which divides the logits in that phase."""


class Extractors(nn.ModuleList):
    """Their features side by side. Only the newest learns."""

    def train(self, mode: bool = True) -> Self:
        for extractor in self:
            extractor.train(mode and extractor is self[-1])
        return self

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([extractor(x) for extractor in self], 1)


class DER(ExemplarMethod[DERSettings]):
    """Dynamically expandable representation: a whole new backbone for each task, beside the frozen old ones."""

    Settings = DERSettings
    needs_frozen = False

    def make_network(self) -> Classifier:
        return Classifier(Extractors([self.make_backbone()]), nn.Identity())

    def grow(self) -> None:
        if self.task:
            newest = copy.deepcopy(self.net.backbone[-1])
            self.net.backbone.requires_grad_(False).append(newest)
        self.net.head = nn.Linear(self.setup.spec.width * (self.task + 1), self.seen, bias=False)

    def loss(self, batch: Batch) -> Tensor:
        features = self.net.backbone(self.augment(batch.x))
        loss = F.cross_entropy(self.net.head(features), batch.y)
        if self.old:
            newest = features[:, -self.setup.spec.width :]
            loss = loss + F.cross_entropy(self.auxiliary(newest), old_or_which_new(batch.y, self.old))
        return loss

    def train_task(self, task: Task) -> None:
        data, epochs = task.train + self.buffer.contents, self.settings.finetune_epochs
        self.auxiliary = nn.Linear(self.setup.spec.width, self.seen - self.old + 1, False, self.setup.device)
        self.fit(task, data)
        del self.auxiliary
        if self.old and epochs:
            self.net.head.reset_parameters()
            data, schedule = balanced(data, int(data.labels.bincount().min())), dropping(epochs, [0.5])
            self.tune(task, data, self.head_loss, self.net.head.parameters(), epochs=epochs, lr=0.1, schedule=schedule)
        self.remember(task.train)

    def head_loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.net.eval()(self.augment(batch.x)) / self.settings.temperature, batch.y)
