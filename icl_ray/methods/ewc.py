"""Online EWC (Kirkpatrick et al., PNAS 2017; Schwarz et al., ICML 2018)."""

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from icl_ray.data.examples import Batch, Examples
from icl_ray.methods.base import Setup, Task, trainable
from icl_ray.methods.gradient import GradientMethod, GradientSettings, Share, flat


class EWCSettings(GradientSettings):
    lr: PositiveFloat = 0.03
    lambda_: NonNegativeFloat = Field(10, alias="lambda")
    """λ, the weight of the penalty, which has no factor of a half."""
    gamma: Share = 1
    """γ, the share of the earlier Fisher information that is kept."""


class EWC(GradientMethod[EWCSettings]):
    """Elastic weight consolidation: ties each weight to its last value by its Fisher information."""

    Settings = EWCSettings

    def __init__(self, settings: EWCSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.anchor = flat(trainable(self)).detach().to(setup.device)
        self.fisher = torch.zeros_like(self.anchor)

    def penalty(self) -> Tensor:
        return self.settings.lambda_ * (self.fisher * (flat(trainable(self)) - self.anchor).square()).sum()

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch) + self.penalty() if self.old else super().loss(batch)

    def learn(self, task: Task) -> None:
        super().learn(task)
        self.fisher = self.settings.gamma * self.fisher + self.information(task.train)
        self.anchor = flat(trainable(self)).detach()

    def information(self, examples: Examples) -> Tensor:
        """The mean over images of p(y|x) times the squared gradient of log p(y|x)."""
        parameters, total = trainable(self), torch.zeros_like(self.fisher)
        for image in examples.batches(1):
            surprise = F.cross_entropy(self.net(image.x), image.y)
            gradient = flat(torch.autograd.grad(surprise, parameters, materialize_grads=True))
            total.addcmul_(gradient.square_(), (-surprise.detach()).exp())
        return total / len(examples)
