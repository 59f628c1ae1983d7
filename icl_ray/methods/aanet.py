"""AANet (Liu, Schiele and Sun, CVPR 2021), with LUCIR as its host."""

import copy

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from icl_ray.methods.base import Task
from icl_ray.methods.exemplars import balanced
from icl_ray.methods.lucir import LUCIR, LUCIRSettings
from icl_ray.models.backbones import Backbone
from icl_ray.models.compute import accelerate, update
from icl_ray.models.resnets import RESNETS, stages


class AANetSettings(LUCIRSettings):
    mixing_lr: NonNegativeFloat = 1e-3
    """SGD's rate for the mixing weights. The authors' 1e-8 goes with gradients that they never clear."""


class _Scale(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.scale = nn.Parameter(weight.new_ones(*weight.shape[:2], 1, 1))

    def forward(self, weight: Tensor) -> Tensor:
        return weight * self.scale


class Aggregated(nn.Module):
    """At each level, a mix of a plastic branch and a stable one whose kernels can only be rescaled."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.normalize, self.plastic = backbone.normalize, nn.ModuleList(stages(backbone.network))
        self.stable = copy.deepcopy(self.plastic)
        for conv in [module for module in self.stable.modules() if isinstance(module, nn.Conv2d)]:
            parametrize.register_parametrization(conv.requires_grad_(False), "weight", _Scale(conv.weight))
        self.mixing = nn.Parameter(torch.full((len(self.plastic),), 0.5), requires_grad=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return accelerate(self._features, pixels)

    def _features(self, pixels: Tensor) -> Tensor:
        x = self.normalize(pixels)
        for share, stable, plastic in zip(self.mixing, self.stable, self.plastic, strict=True):
            x = share * stable(x) + (1 - share) * plastic(x)
        return x.mean((2, 3))


class AANet(LUCIR[AANetSettings]):
    """Adaptive aggregation: stable and plastic branches, mixed by weights learned on balanced data."""

    Settings = AANetSettings
    defaults = LUCIR.defaults | {"backbone.name": "cifar-resnet32"}
    needs_frozen = False
    architectures = RESNETS

    def grow(self) -> None:
        super().grow()
        if self.task == 1:
            self.net.backbone = Aggregated(self.net.backbone)

    def train_task(self, task: Task) -> None:
        if not self.old:
            return super().train_task(task)
        self.imprint(task.train)
        data, mixing = task.train + self.buffer.contents, self.net.backbone.mixing
        even = balanced(data, int(self.buffer.contents.y.bincount().max()))
        optimizer = torch.optim.SGD([mixing], self.settings.mixing_lr, self.settings.momentum)

        def mix(epoch: int) -> None:
            mixing.requires_grad_(True)
            for batch in even.select(torch.randperm(len(even))).batches(self.settings.batch_size):
                update(F.cross_entropy(self.net(self.augment(batch.x)), batch.y), optimizer)
            mixing.requires_grad_(False)

        self.fit(task, data, optimizer, after_epoch=mix)
        self.remember(task.train)
