"""Classifier heads that gain a block of outputs with each task."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Classifier(nn.Module):
    def __init__(self, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.backbone(x))


class LinearHead(nn.Module):
    def __init__(self, width: int, bias: bool = True, outputs_per_class: int = 1) -> None:
        super().__init__()
        self.width, self.bias, self.outputs_per_class = width, bias, outputs_per_class
        self.blocks = nn.ModuleList()

    def grow(self, classes: int) -> None:
        self.blocks.append(nn.Linear(self.width, classes * self.outputs_per_class, self.bias))

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([block(features) for block in self.blocks], 1)


class CosineHead(nn.Module):
    """Cosines to each class's proxies, and a learned scale. Growing freezes the old proxies."""

    def __init__(self, width: int, proxies: int = 1) -> None:
        super().__init__()
        self.width, self.proxies = width, proxies
        self.blocks = nn.ParameterList()
        self.scale = nn.Parameter(torch.ones(()))

    def grow(self, classes: int) -> None:
        self.blocks.requires_grad_(False)
        self.blocks.append(torch.empty(classes, self.proxies, self.width).uniform_(-1, 1) / self.width**0.5)

    @torch.no_grad()
    def imprint(self, directions: Tensor) -> None:
        """Point the newest proxies along those directions, at the mean length of the old ones."""
        *old, new = self.blocks
        new.copy_(F.normalize(directions, dim=-1).view_as(new) * torch.cat(old).norm(dim=-1).mean())

    def cosines(self, features: Tensor) -> Tensor:
        """(N, classes, proxies)."""
        return torch.einsum("nd,cpd->ncp", F.normalize(features), F.normalize(torch.cat(list(self.blocks)), dim=-1))

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * self.cosines(features).squeeze(2)
