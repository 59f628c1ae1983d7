"""The base of methods that keep statistics of a frozen backbone's features."""

from typing import Any

from torch import Tensor

from icl_ray.data.examples import Batch
from icl_ray.methods.base import Method, S, Setup
from icl_ray.models.weights import VIT_21K


class FrozenMethod(Method[S]):
    defaults = {"backbone.name": VIT_21K}
    needs_frozen = True

    def __init__(self, settings: S, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.backbone: Any = self.make_backbone()

    def embed(self, batch: Batch) -> Tensor:
        return self.backbone(batch.x)
