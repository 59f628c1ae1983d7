"""L2P (Wang et al., CVPR 2022), with the settings of its PyTorch port."""

from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from icl_ray.errors import UserError
from icl_ray.methods.base import Setup
from icl_ray.methods.prompts import PromptMethod, PromptSettings, choose, uniform
from icl_ray.models.attachments import prepended
from icl_ray.models.compute import accelerate


class L2PSettings(PromptSettings):
    batch_size: PositiveInt = 16
    lr: PositiveFloat = 0.001875
    """The published 0.03 × batch size / 256."""
    pull: NonNegativeFloat = 0.1
    pool: PositiveInt = 10
    """Prompts in the pool."""
    length: PositiveInt = 5
    """Tokens in a prompt."""
    chosen: PositiveInt = 5
    """Prompts for an image."""
    train_voting: bool = True
    """Let a training batch vote on one set of prompts."""


class L2P(PromptMethod[L2PSettings]):
    """Learning to prompt: each image retrieves tokens from a pool, and a frozen ViT reads them with it."""

    Settings = L2PSettings

    def __init__(self, settings: L2PSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.prompts = uniform(settings.pool, settings.length, setup.spec.width)
        self.keys = uniform(settings.pool, setup.spec.width)

    @classmethod
    def check(cls, settings: Any, setup: Setup) -> None:
        super().check(settings, setup)
        if settings.chosen > settings.pool:
            raise UserError("method.chosen is larger than method.pool")

    def prompted(self, pixels: Tensor, queries: Tensor, labels: Tensor | None = None) -> tuple[Tensor, Tensor]:
        similarities, settings = queries @ F.normalize(self.keys).T, self.settings
        chosen = choose(similarities, settings.chosen, settings.train_voting if self.training else settings.test_voting)
        return accelerate(self._features, pixels, chosen), similarities.gather(1, chosen).sum(1)

    def _features(self, pixels: Tensor, chosen: Tensor) -> Tensor:
        tokens = self.prompts.index_select(0, chosen.flatten()).view(len(pixels), -1, self.prompts.shape[2])
        vit = self.net.backbone.network
        positions = vit.pos_embed if hasattr(vit, "pos_embed") else vit.embeddings.position_embeddings
        with prepended(vit, tokens + positions[:, :1]):  # each prompt token takes the class token's position
            return self.net.backbone.output(pixels)[:, : tokens.shape[1]].mean(1)
