"""SimpleCIL (Zhou et al., IJCV 2024)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from icl_ray.data.examples import Batch
from icl_ray.methods.base import MethodSettings, Setup, Task
from icl_ray.methods.exemplars import class_means, embed_all
from icl_ray.methods.frozen import FrozenMethod


class SimpleCIL(FrozenMethod[MethodSettings]):
    """Trains nothing: classifies by the cosine to each class's mean feature."""

    def __init__(self, settings: MethodSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.means = torch.empty(0, setup.spec.width, device=setup.device)

    def learn(self, task: Task) -> None:
        new = class_means(embed_all(task.train, self.embed), task.train.labels, range(self.old, self.seen))
        self.means = torch.cat([self.means, new])

    def scores(self, batch: Batch) -> Tensor:
        return F.normalize(self.embed(batch)) @ F.normalize(self.means).T

    def class_vectors(self) -> Tensor:
        return self.means
