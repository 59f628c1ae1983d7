"""A-GEM (Chaudhry et al., ICLR 2019)."""

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.optim import Optimizer

from icl_ray.data.examples import Batch
from icl_ray.methods.base import Setup, Task, trainable
from icl_ray.methods.buffers import Buffer
from icl_ray.methods.gradient import GradientMethod, ReplaySettings, flat_gradient, step_along
from icl_ray.models.compute import backward


class AGEMSettings(ReplaySettings):
    lr: PositiveFloat = 0.03


def project(gradient: Tensor, reference: Tensor) -> Tensor:
    """Remove the part of the gradient that opposes the reference."""
    return gradient - (gradient @ reference).clamp(max=0) / (reference @ reference).clamp(min=1e-30) * reference


class AGEM(GradientMethod[AGEMSettings]):
    """Averaged gradient episodic memory: a step may not raise the loss on a memory batch."""

    Settings = AGEMSettings

    def __init__(self, settings: AGEMSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.buffer = Buffer(settings.buffer)

    def step(self, batch: Batch, optimizer: Optimizer) -> Tensor:
        if not self.buffer.size:
            return super().step(batch, optimizer)
        parameters = trainable(self)
        backward(loss := self.loss(batch), parameters)
        gradient = flat_gradient(parameters)
        backward(self.loss(self.buffer.sample(self.settings.replay_batch)), parameters)
        step_along(project(gradient, flat_gradient(parameters)), parameters, optimizer)
        return loss

    def learn(self, task: Task) -> None:
        super().learn(task)
        if quota := self.settings.buffer // len(self.setup.task_sizes):
            self.buffer.append(task.train.take(torch.randperm(len(task.train))[:quota]))
