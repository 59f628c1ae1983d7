"""RanPAC (McDonnell et al., NeurIPS 2023)."""

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from icl_ray.data.augment import augment
from icl_ray.data.examples import Batch
from icl_ray.methods.base import Setup, Task, trainable
from icl_ray.methods.exemplars import embed_all
from icl_ray.methods.gradient import cosine
from icl_ray.methods.losses import one_hot
from icl_ray.methods.ridge import Ridge, RidgeMethod, RidgeSettings
from icl_ray.models.compute import update


class RanPACSettings(RidgeSettings):
    penalty: PositiveFloat | None = None
    """λ. By default the best of 1e-8, 1e-7, ..., 1e8 on a fifth of the current task."""


def best_penalty(inputs: Tensor, targets: Tensor) -> float:
    """One eigendecomposition, of the smaller of the two Gram matrices, serves all 17 fits."""
    order = torch.randperm(len(inputs))
    fit, held = order[: max(1, int(0.8 * len(order)))], order[int(0.8 * len(order)) :]
    x, others, y = inputs[fit].double(), inputs[held].double(), targets[fit].double()
    gram, cross, y = (x @ x.T, others @ x.T, y) if len(x) < x.shape[1] else (x.T @ x, others, x.T @ y)
    values, vectors = torch.linalg.eigh(gram)
    cross, y, values = cross @ vectors, vectors.T @ y, values.clamp(min=0)[:, None]
    penalties = [10.0**power for power in range(-8, 9)]
    return min(penalties, key=lambda penalty: float((cross @ (y / (values + penalty)) - targets[held]).square().mean()))


class RanPAC(RidgeMethod[RanPACSettings]):
    """Ridge regression on a fixed random expansion of frozen features, optionally adapted to the first task."""

    Settings = RanPACSettings

    def __init__(self, settings: RanPACSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.projection = torch.randn(setup.spec.width, settings.random_features).to(setup.device)
        self.ridge = Ridge(settings.random_features or setup.spec.width, setup.device)

    def train_adapters(self, task: Task) -> None:
        optimizer = torch.optim.SGD(trainable(self), 0.01, 0.9, weight_decay=5e-4, fused=True)
        epochs, batch_size = self.settings.epochs, self.settings.batch_size

        def step(batch: Batch) -> Tensor:
            features = self.backbone(augment(batch.x, ["resized-crop", "flip"]))
            return update(F.cross_entropy(self.head(features), batch.y), optimizer)

        task.fit(task.train, step, optimizer, epochs=epochs, batch_size=batch_size, schedule=cosine(epochs))

    def expand(self, batch: Batch) -> Tensor:
        return (self.embed(batch) @ self.projection).relu() if self.settings.random_features else self.embed(batch)

    def learn(self, task: Task) -> None:
        self.adapt(task)
        inputs, labels = embed_all(task.train, self.expand), task.train.labels.to(self.setup.device)
        self.ridge.add(inputs, labels, self.seen)
        self.ridge.solve(self.settings.penalty or best_penalty(inputs, one_hot(labels, self.seen)))

    def scores(self, batch: Batch) -> Tensor:
        return self.expand(batch) @ self.ridge.weights
