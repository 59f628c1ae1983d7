"""The base of exemplar-free methods that keep one mean feature for each class."""

from typing import TypeVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from icl_ray.data.augment import Step
from icl_ray.data.examples import Examples
from icl_ray.methods.base import Setup
from icl_ray.methods.exemplars import class_means, embed_all
from icl_ray.methods.gradient import Distilling, GradientSettings


class PrototypeSettings(GradientSettings):
    augment: list[Step] = ["crop", "flip", "brightness"]
    temperature: PositiveFloat = 0.1
    """Divides the logits."""
    prototype_weight: NonNegativeFloat = 10
    """Of the loss on replayed prototypes."""


P = TypeVar("P", bound=PrototypeSettings)


class PrototypeMethod(Distilling[P]):
    def __init__(self, settings: P, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.prototypes = torch.empty(0, setup.spec.width, device=setup.device)

    def draw_old_classes(self) -> Tensor:
        return torch.randint(self.old, (self.settings.batch_size,)).to(self.setup.device, non_blocking=True)

    def add_prototypes(self, examples: Examples) -> Tensor:
        """Returns the features that they are the means of."""
        features = embed_all(examples, self.embed)
        means = class_means(features, examples.labels, range(self.old, self.seen))
        self.prototypes = torch.cat([self.prototypes, means])
        return features

    def class_vectors(self) -> Tensor:
        return self.prototypes
