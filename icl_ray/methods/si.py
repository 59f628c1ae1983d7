"""SI (Zenke, Poole and Ganguli, ICML 2017)."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.optim import Optimizer

from icl_ray.data.examples import Batch
from icl_ray.methods.base import Setup, Task, trainable
from icl_ray.methods.gradient import GradientMethod, GradientSettings, flat, flat_gradient, step_along
from icl_ray.models.compute import backward


class SISettings(GradientSettings):
    lr: PositiveFloat = 0.03
    c: NonNegativeFloat = 0.5
    """The weight of the penalty."""
    xi: PositiveFloat = 1
    """ξ, which damps the importance of weights that barely moved."""
    clip: PositiveFloat | None = 1
    """The largest size of a gradient's component."""


class SI(GradientMethod[SISettings]):
    """Synaptic intelligence: ties each weight to its last value by the fall in loss credited to it."""

    Settings = SISettings

    def __init__(self, settings: SISettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.anchor = self.weights().to(setup.device)
        self.credit, self.importance = torch.zeros_like(self.anchor), torch.zeros_like(self.anchor)

    @torch.no_grad()
    def weights(self) -> Tensor:
        return flat(trainable(self))

    def step(self, batch: Batch, optimizer: Optimizer) -> Tensor:
        parameters, settings = trainable(self), self.settings
        backward(loss := self.objective(batch), parameters)
        gradient, before = flat_gradient(parameters), self.weights()
        total = gradient.addcmul(self.importance, before - self.anchor, value=2 * settings.c)
        step_along(total.clamp_(-settings.clip, settings.clip) if settings.clip else total, parameters, optimizer)
        self.credit.addcmul_(gradient, before.sub_(self.weights()))
        return loss

    def learn(self, task: Task) -> None:
        super().learn(task)
        moved = (self.weights() - self.anchor).square()
        self.importance = (self.importance + self.credit / (moved + self.settings.xi)).clamp(min=0)
        self.anchor, self.credit = self.weights(), torch.zeros_like(self.credit)
