"""CVT (Wang et al., ECCV 2022)."""

from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from icl_ray.data.augment import augment, resized_crop
from icl_ray.data.examples import Batch
from icl_ray.errors import UserError
from icl_ray.methods.base import Setup
from icl_ray.methods.cvt.network import Trunk
from icl_ray.methods.gradient import ReplaySettings
from icl_ray.methods.replay import ReplayMethod
from icl_ray.models.backbones import OWN
from icl_ray.models.heads import Classifier


class CVTSettings(ReplaySettings):
    batch_size: PositiveInt = 10
    alpha: NonNegativeFloat = 0.2
    """α, the weight of the first replayed batch."""
    beta: NonNegativeFloat = 0.5
    """β, that of the second."""
    contrast: NonNegativeFloat = 0.1
    """The weight of the focal contrastive loss. The authors' release computes it and never adds it, which is 0."""
    width: PositiveInt = 128
    """Channels of the first blocks."""


def focal_contrastive(embeddings: Tensor, labels: Tensor, focuses: int) -> Tensor:
    """Supervised contrast in which the last `focuses` members count tenfold."""
    weights = 1 - torch.eye(len(labels), device=labels.device)
    weights[:, len(labels) - focuses :] *= 10
    similarities = embeddings @ embeddings.T / 0.07
    log_shares = similarities - (similarities + weights.log()).logsumexp(1, keepdim=True)
    positives = weights * (labels[:, None] == labels)
    return -((positives * log_shares).sum(1) / (positives.sum(1) + 0.01)).mean()


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=inputs**-0.5)
    nn.init.zeros_(layer.bias)
    return layer


class CVT(ReplayMethod[CVTSettings]):
    """Contrastive vision transformer: learned attention keys, class focuses, and one head each for new and all data."""

    Settings = CVTSettings
    defaults = {"backbone.name": OWN, "backbone.frozen": False}

    def __init__(self, settings: CVTSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.injection, self.projection = (_linear(4 * settings.width, setup.classes) for _ in range(2))
        self.focuses = nn.Parameter(torch.ones(setup.classes, 4 * settings.width))

    @classmethod
    def check(cls, settings: Any, setup: Setup) -> None:
        super().check(settings, setup)
        if (size := setup.spec.preprocessing.size) % (32 if size > 64 else 8) or size < 16 or settings.width % 16:
            raise UserError("cvt needs a width in sixteens, and a size of 16 to 64 in eights or else a multiple of 32")

    def make_network(self) -> Classifier:
        width = self.settings.width
        return Classifier(Trunk(self.setup.spec.preprocessing, width), _linear(4 * width, self.setup.classes))

    def loss(self, batch: Batch) -> Tensor:
        features, settings = self.net.backbone(self.augment(batch.x)), self.settings
        loss = F.cross_entropy(self.injection(features), batch.y) + 0.1 * F.cross_entropy(
            self.net.head(features), batch.y
        )
        if not self.buffer.size:
            return loss
        first, second = self.replay(), self.replay()
        replayed = self.net.backbone(self.augment(second.x))
        loss = loss + settings.alpha * super().loss(first)
        loss = loss + settings.beta * F.cross_entropy(self.net.head(replayed), second.y)
        if not settings.contrast:
            return loss
        both = second + batch
        views = self.net.backbone(augment(resized_crop(both.x, 0.2), ["flip", "jitter", "greyscale"]))
        focused = torch.randint(self.seen, (min(10, self.seen),)).to(self.setup.device, non_blocking=True)
        embeddings = F.normalize(self.projection(torch.cat([replayed, features, views, self.focuses[focused]])))
        return loss + settings.contrast * focal_contrastive(
            embeddings, torch.cat([both.y, both.y, focused]), len(focused)
        )
