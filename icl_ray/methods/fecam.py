"""FeCAM (Goswami et al., NeurIPS 2023), on a pretrained backbone."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from icl_ray.data.examples import Batch
from icl_ray.methods.base import MethodSettings, Setup, Task
from icl_ray.methods.exemplars import embed_all
from icl_ray.methods.frozen import FrozenMethod


class FeCAMSettings(MethodSettings):
    diagonal: PositiveFloat = 1
    """γ₁, the shrinkage on the diagonal."""
    off_diagonal: NonNegativeFloat = 0
    """γ₂, that off it. The authors use 10 for both on ImageNet-R."""


def shrunk_correlation(features: Tensor, diagonal: float, off_diagonal: float) -> Tensor:
    covariance = features.double().T.cov(correction=int(len(features) > 1))
    width, eye = len(covariance), torch.eye(len(covariance), device=features.device)
    off_mean = (covariance.sum() - covariance.trace()) / (width * (width - 1))
    covariance += diagonal * (covariance.trace() / width).clamp(min=1e-12) * eye + off_diagonal * off_mean * (1 - eye)
    deviations = covariance.diagonal().sqrt()
    return covariance / deviations / deviations[:, None]


class FeCAM(FrozenMethod[FeCAMSettings]):
    """A mean and a shrunk correlation matrix for each class, and the Mahalanobis distance to them."""

    Settings = FeCAMSettings

    def __init__(self, settings: FeCAMSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.means = torch.empty(0, setup.spec.width, device=setup.device)
        self.inverses = torch.empty(0, setup.spec.width, setup.spec.width, device=setup.device)

    def learn(self, task: Task) -> None:
        features, settings = F.normalize(embed_all(task.train, self.embed)), self.settings
        groups = [features[task.train.labels == label] for label in range(self.old, self.seen)]
        inverses = [shrunk_correlation(g, settings.diagonal, settings.off_diagonal).inverse().float() for g in groups]
        self.means = torch.cat([self.means, torch.stack([group.mean(0) for group in groups])])
        self.inverses = torch.cat([self.inverses, torch.stack(inverses)])

    def scores(self, batch: Batch) -> Tensor:
        gaps = F.normalize(self.embed(batch)) - self.means[:, None]
        return -(gaps @ self.inverses * gaps).sum(2).T
