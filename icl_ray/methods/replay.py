"""The base of methods that replay from a reservoir at every step."""

from typing import ClassVar, TypeVar

from torch import Tensor
from torch.optim import Optimizer

from icl_ray.data.examples import Batch
from icl_ray.methods.base import MethodSettings, Setup
from icl_ray.methods.buffers import Reservoir
from icl_ray.methods.gradient import GradientMethod, ReplaySettings

R = TypeVar("R", bound=ReplaySettings)


class ReplayMethod(GradientMethod[R]):
    """After each step the raw batch is offered to the buffer, with whatever `loss` has added to it."""

    Settings: ClassVar[type[MethodSettings]] = ReplaySettings

    def __init__(self, settings: R, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.buffer = Reservoir(settings.buffer)

    def replay(self) -> Batch:
        """A fresh draw, not yet augmented. Empty while the buffer is."""
        return self.buffer.sample(self.settings.replay_batch)

    def step(self, batch: Batch, optimizer: Optimizer) -> Tensor:
        loss = super().step(batch, optimizer)
        self.buffer.offer(batch)
        return loss
