"""DualNet (Pham, Liu and Hoi, NeurIPS 2021), in its task-free variant."""

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from icl_ray.data.augment import Step, augment, blur, greyscale, jitter, sometimes
from icl_ray.data.examples import Batch, Examples
from icl_ray.methods.base import Setup, Task
from icl_ray.methods.exemplars import embed_all
from icl_ray.methods.gradient import ReplaySettings, Share, move_towards
from icl_ray.methods.replay import ReplayMethod
from icl_ray.models.backbones import Backbone
from icl_ray.models.compute import accelerate, update
from icl_ray.models.heads import Classifier
from icl_ray.models.resnets import RESNETS, stage_widths, stages


class DualNetSettings(ReplaySettings):
    batch_size: PositiveInt = 10
    replay_batch: PositiveInt = 10
    lr: PositiveFloat = 0.03
    augment: list[Step] = []
    slow_rounds: NonNegativeInt = 1
    """n, the rounds of two self-supervised steps for each batch."""
    slow_lr: PositiveFloat = 3e-4
    """Their rate."""
    look_ahead: Share = 0.05
    """β, the share of a round's movement that is kept."""
    lambda_: NonNegativeFloat = Field(10, alias="lambda")
    """λ, the weight of matching stored logits."""


def barlow_twins(first: Tensor, second: Tensor) -> Tensor:
    first, second = ((z - z.mean(0)) / (z.var(0) + 1e-8).sqrt() for z in (first, second))
    correlation = first.T @ second / len(first)
    diagonal = correlation.diagonal()
    return (1 - diagonal).square().sum() + 0.002 * (correlation.square().sum() - diagonal.square().sum())


class Dual(nn.Module):
    """Light convolutions whose maps are gated by those of a ResNet."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        backbone.network.maxpool = nn.MaxPool2d(3, 2, 1)
        widths = stage_widths(backbone.network)
        self.normalize, self.slow = backbone.normalize, nn.Sequential(*stages(backbone.network))
        self.fast = nn.ModuleList(
            nn.Sequential(nn.Conv2d(before, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())
            for before, width in zip([3, *widths], widths, strict=False)
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def slow_features(self, pixels: Tensor) -> Tensor:
        return accelerate(lambda x: self.slow(self.normalize(x)).mean((2, 3)), pixels)

    def forward(self, pixels: Tensor) -> Tensor:
        return accelerate(self._features, pixels)

    def _features(self, pixels: Tensor) -> Tensor:
        gate = x = self.normalize(pixels)
        for slow, fast in zip(self.slow, self.fast, strict=True):
            gate = slow(gate)
            x = F.max_pool2d(fast(x), -(-x.shape[-1] // gate.shape[-1]), ceil_mode=True) * gate
        return x.mean((2, 3))


class DualNet(ReplayMethod[DualNetSettings]):
    """A slow network that learns from memory by self-supervision, and a fast one that learns labels on top of it."""

    Settings = DualNetSettings
    needs_frozen = False
    architectures = RESNETS

    def __init__(self, settings: DualNetSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        narrow, widen = nn.Linear(setup.spec.width, 256, bias=False), nn.Linear(256, 512, bias=False)
        self.projector = nn.Sequential(narrow, nn.BatchNorm1d(256), nn.ReLU(), widen)

    def make_network(self) -> Classifier:
        return Classifier(Dual(Backbone(self.setup.spec)), self.make_head())

    def slow_round(self, batch: Batch) -> None:
        parameters = [*self.net.backbone.slow.parameters(), *self.projector.parameters()]
        start = [parameter.detach().clone() for parameter in parameters]
        optimizer = torch.optim.SGD(parameters, self.settings.slow_lr, fused=True)
        for _ in range(2):
            x = ((self.buffer.sample(32) if self.old else None) or batch).x
            if len(x) > 1:
                views = (greyscale(jitter(augment(x, ["crop", "flip"]), 0.2)) for _ in range(2))
                views = (sometimes(view, chance, blur) for view, chance in zip(views, (1, 0.1), strict=True))
                update(barlow_twins(*(self.projector(self.net.backbone.slow_features(v)) for v in views)), optimizer)
        move_towards(parameters, start, 1 - self.settings.look_ahead)

    def loss(self, batch: Batch) -> Tensor:
        loss = super().loss(batch)
        if self.old and len((past := self.replay()).get("y", ())) > 1:
            logits = self.net(self.augment(past.x))
            gap = F.kl_div((logits / 2).log_softmax(1), (past["logits"] / 2).softmax(1), reduction="none").mean(1)
            loss = loss + F.cross_entropy(logits, past.y) + self.settings.lambda_ * (gap * (past.y < self.old)).sum()
        return loss

    def step(self, batch: Batch, optimizer: Optimizer) -> Tensor:
        self.buffer.offer(Batch(batch, logits=torch.zeros(len(batch.y), self.setup.classes, device=batch.y.device)))
        for _ in range(self.settings.slow_rounds):
            self.slow_round(batch)
        update(self.objective(batch), optimizer)
        return update(self.objective(batch), optimizer)

    def learn(self, task: Task) -> None:
        super().learn(task)
        if kept := self.buffer.contents:
            logits = embed_all(Examples.of(kept), self.scores)
            kept["logits"].copy_(torch.where(kept.y[:, None] >= self.old, logits, kept["logits"]))
