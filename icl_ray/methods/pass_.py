"""PASS (Zhu et al., CVPR 2021)."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from icl_ray.data.examples import Batch
from icl_ray.methods.base import Task
from icl_ray.methods.gradient import Share
from icl_ray.methods.prototypes import PrototypeMethod, PrototypeSettings
from icl_ray.models.heads import LinearHead


class PASSSettings(PrototypeSettings):
    epochs: PositiveInt = 101
    batch_size: PositiveInt = 64
    optimizer: Literal["sgd", "adam", "adamw"] = "adam"
    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 2e-4
    drops: list[Share] = [0.45, 0.89]
    distillation: NonNegativeFloat = 10
    """The weight of the norm of the whole batch's change in features."""


class PASS(PrototypeMethod[PASSSettings]):
    """Replays old classes as noise around their prototypes, and learns rotations as extra classes."""

    Settings = PASSSettings
    needs_frozen = False

    def make_head(self) -> LinearHead:
        return LinearHead(self.setup.spec.width, outputs_per_class=4)

    def loss(self, batch: Batch) -> Tensor:
        x, settings = self.augment(batch.x), self.settings
        x, labels = torch.cat([x.rot90(k, (2, 3)) for k in range(4)]), torch.cat([4 * batch.y + k for k in range(4)])
        features = self.net.backbone(x)
        loss = F.cross_entropy(self.net.head(features) / settings.temperature, labels)
        if not self.old:
            return loss
        classes = self.draw_old_classes()
        replayed = F.cross_entropy(self.net.head(self.pseudo_features(classes)) / settings.temperature, 4 * classes)
        drift = (features - self.teacher.network.backbone(x)).norm()
        return loss + settings.prototype_weight * replayed + settings.distillation * drift

    def pseudo_features(self, classes: Tensor) -> Tensor:
        return self.prototypes[classes] + self.radius * torch.randn_like(self.prototypes[classes])

    def learn(self, task: Task) -> None:
        super().learn(task)
        features = self.add_prototypes(task.train)
        if not self.old:
            groups = [features[task.train.labels == label] for label in range(self.seen)]
            variances = [group.var(0, correction=int(len(group) > 1)).mean() for group in groups]
            self.radius = float(torch.stack(variances).mean().sqrt())

    def scores(self, batch: Batch) -> Tensor:
        return self.net(batch.x)[:, ::4]
