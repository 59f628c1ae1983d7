"""iCaRL (Rebuffi et al., CVPR 2017), and LwF-MC, which is iCaRL without exemplars."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from icl_ray.data.examples import Batch
from icl_ray.methods.base import Snapshot
from icl_ray.methods.exemplars import ExemplarMethod, ExemplarSettings
from icl_ray.methods.gradient import Distilling, GradientSettings, Share
from icl_ray.methods.losses import distillation, one_hot


def sigmoid_loss(logits: Tensor, labels: Tensor, teacher: Snapshot, x: Tensor, old: int) -> Tensor:
    """Old outputs follow the teacher; new ones follow the label."""
    targets = one_hot(labels, logits.shape[1])
    if old:
        targets[:, :old] = teacher(x).sigmoid()
    return F.binary_cross_entropy_with_logits(logits, targets)


class LwFMCSettings(GradientSettings):
    epochs: PositiveInt = 70
    batch_size: PositiveInt = 128
    lr: PositiveFloat = 2
    momentum: Share = 0.9
    weight_decay: NonNegativeFloat = 2e-5
    drops: list[Share] = [0.7, 0.9]
    drop_factor: Share = 0.2


class ICaRLSettings(LwFMCSettings, ExemplarSettings):
    rule: Literal["head", "nearest-mean"] = "nearest-mean"
    loss: Literal["sigmoid", "softmax"] = "sigmoid"
    """The authors' loss, or cross-entropy plus distillation as in later comparisons, which suits `lr=0.1`."""


class ICaRL(ExemplarMethod[ICaRLSettings]):
    """Sigmoid outputs with distillation, herded exemplars, and classification by their nearest mean."""

    Settings = ICaRLSettings
    defaults = ExemplarMethod.defaults | {"backbone.name": "cifar-resnet32"}

    def loss(self, batch: Batch) -> Tensor:
        logits = self.net(x := self.augment(batch.x))
        if self.settings.loss == "sigmoid":
            return sigmoid_loss(logits, batch.y, self.teacher, x, self.old)
        return F.cross_entropy(logits, batch.y) + (distillation(logits, self.teacher(x)) if self.old else 0)


class LwFMC(Distilling[LwFMCSettings]):
    """iCaRL's loss with no exemplars, classifying by the head."""

    Settings = LwFMCSettings
    defaults = ICaRL.defaults

    def loss(self, batch: Batch) -> Tensor:
        x = self.augment(batch.x)
        return sigmoid_loss(self.net(x), batch.y, self.teacher, x, self.old)
