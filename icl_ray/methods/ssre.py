"""SSRE (Zhu et al., CVPR 2022)."""

from itertools import pairwise
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from icl_ray.data.examples import Batch
from icl_ray.methods.base import Task
from icl_ray.methods.gradient import Share
from icl_ray.methods.prototypes import PrototypeMethod, PrototypeSettings
from icl_ray.models.resnets import RESNETS, layers

Adapter = Literal["1x1", "1x1-bn", "3x3"]


class SSRESettings(PrototypeSettings):
    epochs: PositiveInt = 60
    batch_size: PositiveInt = 128
    optimizer: Literal["sgd", "adam", "adamw"] = "adam"
    lr: PositiveFloat = 2e-4
    first_lr: PositiveFloat | None = 1e-3
    weight_decay: NonNegativeFloat = 5e-4
    drops: list[Share] = [0.75]
    expansion: bool = True
    """DSR: learn in side branches and fuse them. Otherwise the whole backbone learns."""
    distillation: bool = True
    """MBD: distil the main branch's features."""
    selection: Literal["soft", "hard", "off"] = "soft"
    """PSM: weigh each image between the two losses by its likeness to old prototypes, split at 0.8, or use both."""
    adapter: Adapter = "1x1"
    """The side branch."""


def fold_batch_norms(network: nn.Module) -> None:
    for module in list(network.eval().modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, nn.Identity())


class Branched(nn.Module):
    """A 3x3 convolution with a side branch that starts at zero."""

    def __init__(self, main: nn.Conv2d, adapter: Adapter) -> None:
        super().__init__()
        size, self.main = int(adapter[0]), main
        self.side = nn.Conv2d(main.in_channels, main.out_channels, size, main.stride[0], size // 2, bias=False)
        self.norm = nn.BatchNorm2d(main.out_channels) if adapter == "1x1-bn" else None
        nn.init.zeros_((self.norm or self.side).weight)

    def forward(self, x: Tensor) -> Tensor:
        if self.norm:
            return self.main(x) + self.norm(self.side(x))
        return self.main._conv_forward(x, self._kernel(self.side), self.main.bias)  # the same sum in one convolution

    def _kernel(self, side: nn.Conv2d) -> Tensor:
        return self.main.weight + F.pad(side.weight, [(3 - side.kernel_size[0]) // 2] * 4)

    @torch.no_grad()
    def fused(self) -> nn.Conv2d:
        side = fuse_conv_bn_eval(self.side.eval(), self.norm.eval()) if self.norm else self.side
        self.main.weight.copy_(self._kernel(side))
        if side.bias is not None and self.main.bias is not None:
            self.main.bias += side.bias
        return self.main


class SSRE(PrototypeMethod[SSRESettings]):
    """Self-sustaining representation expansion: learns each task in side branches, then folds them in exactly."""

    Settings = SSRESettings
    needs_frozen = False
    architectures = RESNETS

    def grow(self) -> None:
        if self.task == 1:
            fold_batch_norms(self.net.backbone)
        super().grow()

    def places(self) -> list[tuple[nn.Module, str, Any]]:
        """The 3x3 convolutions inside the residual blocks."""
        blocks = [block for layer in layers(self.net.backbone.network) for block in layer]
        found = [(block, name, module) for block in blocks for name, module in block.named_children()]
        return [place for place in found if getattr(getattr(place[2], "main", place[2]), "kernel_size", 0) == (3, 3)]

    def expand(self) -> None:
        self.net.backbone.requires_grad_(False)
        for block, name, conv in self.places():
            setattr(block, name, Branched(conv, self.settings.adapter).to(self.setup.device))

    def fuse(self) -> None:
        for block, name, branched in self.places():
            setattr(block, name, branched.fused())

    def loss(self, batch: Batch) -> Tensor:
        features, settings = self.net.backbone(x := self.augment(batch.x)), self.settings
        surprise = F.cross_entropy(self.net.head(features) / settings.temperature, batch.y, reduction="none")
        if not self.old:
            return surprise.mean()
        likeness = (F.normalize(features) @ F.normalize(self.prototypes).T).amax(1)
        likeness = (likeness > 0.8).float() if settings.selection == "hard" else likeness
        as_new, as_old = (1, 1) if settings.selection == "off" else (1 - likeness, likeness)
        classes = self.draw_old_classes()
        replayed = F.cross_entropy(self.net.head(self.prototypes[classes]) / settings.temperature, classes)
        loss = (as_new * surprise).mean() + settings.prototype_weight * replayed
        if settings.distillation:
            loss = loss + (as_old * (features - self.teacher.network.backbone(x)).norm(dim=1)).sum()
        return loss

    def learn(self, task: Task) -> None:
        if expanding := self.old and self.settings.expansion:
            self.expand()
        super().learn(task)
        if expanding:
            self.fuse()
        self.add_prototypes(task.train)
