"""LUCIR (Hou et al., CVPR 2019)."""

from typing import Literal, TypeVar

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from icl_ray.data.examples import Batch, Examples
from icl_ray.methods.base import Task
from icl_ray.methods.exemplars import ExemplarMethod, ExemplarSettings, class_means, embed_all
from icl_ray.methods.losses import feature_distillation
from icl_ray.models.heads import Classifier, CosineHead
from icl_ray.models.resnets import RESNETS, drop_final_relu, layers


class LUCIRSettings(ExemplarSettings):
    memory: Literal["total", "per-class"] = "per-class"
    lambda_: NonNegativeFloat = Field(5, alias="lambda")
    """λ_base, the weight of feature distillation before it is scaled by √(old / new)."""
    margin: NonNegativeFloat = 0.5
    """Between an old image's own class and its two nearest new ones."""


def margin_ranking(cosines: Tensor, labels: Tensor, old: int, margin: float) -> Tensor:
    rivals = cosines[:, old:].topk(min(2, cosines.shape[1] - old)).values
    hinges, is_old = F.relu(margin - cosines.gather(1, labels[:, None]) + rivals).mean(1), labels < old
    return (hinges * is_old).sum() / is_old.sum().clamp(min=1)


L = TypeVar("L", bound=LUCIRSettings)


class LUCIR(ExemplarMethod[L]):
    """A cosine head, distillation of feature directions, and a margin between old images and new classes."""

    Settings = LUCIRSettings

    def make_network(self) -> nn.Module:
        backbone = self.make_backbone()
        if not self.setup.frozen and self.setup.spec.architecture in RESNETS:
            drop_final_relu(layers(backbone.network)[-1][-1:])
        return Classifier(backbone, CosineHead(backbone.width))

    @property
    def distillation_weight(self) -> float:
        return self.settings.lambda_ * (self.old / (self.seen - self.old)) ** 0.5

    def loss(self, batch: Batch) -> Tensor:
        features = self.net.backbone(x := self.augment(batch.x))
        cosines = self.net.head.cosines(features).squeeze(2)
        loss = F.cross_entropy(self.net.head.scale * cosines, batch.y)
        if self.old:
            loss = loss + self.distillation_weight * feature_distillation(features, self.teacher.network.backbone(x))
            loss = loss + margin_ranking(cosines, batch.y, self.old, self.settings.margin)
        return loss

    def imprint(self, examples: Examples) -> None:
        features = F.normalize(embed_all(examples, self.embed))
        self.net.head.imprint(class_means(features, examples.labels, range(self.old, self.seen)))

    def train_task(self, task: Task) -> None:
        if self.old:
            self.imprint(task.train)
        super().train_task(task)

    def class_vectors(self) -> Tensor:
        return torch.cat(list(self.net.head.blocks)).squeeze(1)
