"""SCoMMER (Sarfraz, Arani and Zonooz, AAAI 2023)."""

import copy
from math import ceil

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from icl_ray.data.examples import Batch
from icl_ray.methods.base import Setup, Task
from icl_ray.methods.gradient import ReplaySettings, Share, move_towards
from icl_ray.methods.replay import ReplayMethod
from icl_ray.models.backbones import Backbone
from icl_ray.models.compute import accelerate
from icl_ray.models.heads import Classifier
from icl_ray.models.resnets import RESNETS, drop_final_relu, layers, stages


class SCoMMERSettings(ReplaySettings):
    active: Share = 0.9
    """ρ, the share of channels that stay active."""
    last_active: Share = 0.9
    """ρ in the last stage."""
    gamma: NonNegativeFloat = 0.15
    """γ, the weight of matching the long-term network's logits."""
    update_rate: Share = 0.1
    """r, the chance that a step updates the long-term network."""
    decay: Share = 0.999
    """The most of itself that the long-term network keeps in an update."""
    heterogeneous: NonNegativeFloat = 5
    """π_h, how strongly new classes avoid busy channels."""
    semantic: NonNegativeFloat = 3
    """π_s, how strongly a class keeps to its own channels."""


class Winners(nn.Module):
    """kWTA: each image keeps the channels with the largest absolute sums."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, x: Tensor) -> Tensor:
        strength = x.detach().sum((2, 3), keepdim=True).abs()
        winners = strength.topk(int(self.share * x.shape[1]), 1).indices
        return F.relu(x * torch.zeros_like(strength).scatter_(1, winners, 1))


class Sparse(nn.Module):
    def __init__(self, backbone: Backbone, active: float, last_active: float) -> None:
        super().__init__()
        levels = layers(backbone.network)
        self.winners = nn.ModuleList(Winners(last_active if layer is levels[-1] else active) for layer in levels)
        for layer, winners in zip(levels, self.winners, strict=True):
            drop_final_relu(layer)
            for block in layer:
                block.act1 = copy.copy(winners)
        self.normalize, self.stages = backbone.normalize, nn.ModuleList(stages(backbone.network))

    def forward(self, pixels: Tensor, *mask: Tensor) -> Tensor:
        return accelerate(self._features, pixels, *mask)

    def _features(self, pixels: Tensor, mask: Tensor | None = None) -> Tensor:
        x = self.normalize(pixels)
        for stage, winners in zip(self.stages, self.winners, strict=True):
            x = stage(x)
            x = winners(x * mask[:, :, None, None] if mask is not None and stage is self.stages[-1] else x)
        return x.mean((2, 3))


class SCoMMER(ReplayMethod[SCoMMERSettings]):
    """Sparse coding in a dual memory: class-aware channel dropout, and a slowly averaged network that predicts."""

    Settings = SCoMMERSettings
    needs_frozen = False
    architectures = RESNETS

    def __init__(self, settings: SCoMMERSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.long_term = copy.deepcopy(self.net).requires_grad_(False)
        width = setup.spec.width
        self.kept = min(int(1.1 * settings.last_active * width), width)
        self.counts = torch.zeros(setup.classes, width, device=setup.device)
        self.semantic = torch.zeros_like(self.counts)
        self.heterogeneous = (torch.arange(width, device=setup.device) < self.kept).float()
        self.steps = self.steps_to_warm = 0

    def make_network(self) -> Classifier:
        sparse = Sparse(Backbone(self.setup.spec), self.settings.active, self.settings.last_active)
        return Classifier(sparse, self.make_head())

    def dropout_mask(self, labels: Tensor) -> Tensor:
        race = self.heterogeneous / torch.empty_like(self.heterogeneous).exponential_()  # a weighted draw, no repeats
        shared = torch.zeros_like(race).scatter_(0, race.topk(self.kept).indices, 1)
        own = self.semantic[labels]
        return torch.where(own.any(1, keepdim=True), torch.rand_like(race) < own, shared)

    def loss(self, batch: Batch) -> Tensor:
        features = self.net.backbone(self.augment(batch.x), self.dropout_mask(batch.y))
        self.counts.index_add_(0, batch.y, (features > 0).float())
        loss = F.cross_entropy(self.net.head(features), batch.y)
        if past := self.replay():
            logits = self.net(x := self.augment(past.x))
            loss = loss + F.cross_entropy(logits, past.y) + self.settings.gamma * F.mse_loss(logits, self.long_term(x))
        return loss

    def step(self, batch: Batch, optimizer: Optimizer) -> Tensor:
        loss = super().step(batch, optimizer)
        self.steps += 1
        if torch.rand(()) < self.settings.update_rate:
            share = max(1 / (self.steps + 1), 1 - self.settings.decay)
            move_towards(self.long_term.parameters(), self.net.parameters(), share)
        if self.steps == self.steps_to_warm:
            self.refresh_semantic()
        return loss

    def refresh_semantic(self, epoch: int = 0) -> None:
        if self.steps >= self.steps_to_warm:
            self.semantic = 1 - (-self.settings.semantic * self.counts / (self.counts.amax(1, True) + 1e-16)).exp()

    def learn(self, task: Task) -> None:
        steps = self.settings.epochs * ceil(len(task.train) / self.settings.batch_size)
        self.steps_to_warm = self.steps + ceil(0.6 * steps)  # the authors' 30 of 50 epochs
        self.fit(task, task.train, after_epoch=self.refresh_semantic)
        busy = self.counts.sum(0)
        self.heterogeneous = (-self.settings.heterogeneous * busy / busy.max().clamp(min=1)).exp()

    def scores(self, batch: Batch) -> Tensor:
        return self.long_term(batch.x)
