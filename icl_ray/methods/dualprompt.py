"""DualPrompt (Wang et al., ECCV 2022)."""

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from icl_ray.methods.base import Setup
from icl_ray.methods.prompts import PromptMethod, PromptSettings, choose, uniform
from icl_ray.models.attachments import Prefixed
from icl_ray.models.compute import accelerate

GENERAL_BLOCKS, EXPERT_BLOCKS = 2, 3


class DualPromptSettings(PromptSettings):
    batch_size: PositiveInt = 24
    lr: PositiveFloat = 0.0028125
    """The published 0.03 × batch size / 256."""
    general_length: NonNegativeInt = 5
    """L_g."""
    expert_length: NonNegativeInt = 5
    """L_e. The authors use 20 on ImageNet-R."""


class DualPrompt(PromptMethod[DualPromptSettings]):
    """A general prompt in the first blocks of a frozen ViT, and one expert prompt for each task in the next ones."""

    Settings = DualPromptSettings

    def __init__(self, settings: DualPromptSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.general = uniform(GENERAL_BLOCKS, 2, settings.general_length, setup.spec.width)
        self.experts, self.keys = nn.ParameterList(), nn.ParameterList()
        self.task_ends = torch.tensor(setup.task_sizes, device=setup.device).cumsum(0)

    def grow(self) -> None:
        width = self.setup.spec.width
        fresh = uniform(EXPERT_BLOCKS, 2, self.settings.expert_length, width)
        self.experts.requires_grad_(False).append(self.experts[-1].detach().clone() if self.task else fresh)
        self.keys.requires_grad_(False).append(uniform(width))

    def prompted(self, pixels: Tensor, queries: Tensor, labels: Tensor | None = None) -> tuple[Tensor, Tensor]:
        similarities = queries @ F.normalize(torch.stack(list(self.keys))).T
        if labels is None:
            chosen = choose(similarities, 1, self.settings.test_voting)
        else:  # a replayed image goes with its own task's expert
            chosen = torch.bucketize(labels, self.task_ends, right=True)[:, None]
        return accelerate(self._features, pixels, chosen[:, 0]), similarities.gather(1, chosen)[:, 0]

    def _features(self, pixels: Tensor, tasks: Tensor) -> Tensor:
        general = [prefix.expand(len(pixels), -1, -1, -1) for prefix in self.general]
        experts = torch.stack(list(self.experts)).index_select(0, tasks)
        with Prefixed([*general, *experts.unbind(1)]) as mode:
            features = self.net.backbone.output(pixels)[:, 0]
        if mode.used < len(mode.prefixes):
            raise RuntimeError("dualprompt needs a ViT of five or more blocks that uses PyTorch's fused attention")
        return features
