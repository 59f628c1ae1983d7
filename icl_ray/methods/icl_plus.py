"""ICL's retrieval with a value memory that is solved for, not trained, and so cannot forget."""

from math import ceil

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from icl_ray.data.augment import augment
from icl_ray.data.examples import Batch
from icl_ray.errors import UserError
from icl_ray.methods.base import Setup, Task
from icl_ray.methods.gradient import cosine
from icl_ray.methods.ridge import Ridge, RidgeMethod, RidgeSettings
from icl_ray.models.compute import update
from icl_ray.models.weights import SMALL_MLLM

WIDEST = 20_000
_HEAD_SCALE, _HEAD_RATE = 20, 1e-2


class ICLPlusSettings(RidgeSettings):
    shrinkage: PositiveFloat = 0.03
    """The ridge penalty, as a share of the mean eigenvalue of the queries' second moments."""
    epochs: PositiveInt = 1
    """Of the adapter's training."""
    batch_size: PositiveInt = 16
    lr: PositiveFloat = 1e-3
    """AdamW's first rate for the adapter. It falls to zero along a cosine, step by step."""


class ICLPlus(RidgeMethod[ICLPlusSettings]):
    """One pass and no replay: unit queries retrieve class values kept in closed form from second-order statistics."""

    Settings = ICLPlusSettings
    defaults = {"system2.model": SMALL_MLLM}

    def __init__(self, settings: ICLPlusSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width = setup.spec.width * setup.spec.tokens(setup.pooling)
        self.projection = torch.randn(width, settings.random_features).to(setup.device)
        self.memory = Ridge(width + settings.random_features, setup.device)

    @classmethod
    def check(cls, settings: ICLPlusSettings, setup: Setup) -> None:
        super().check(settings, setup)
        if (width := setup.spec.width * setup.spec.tokens(setup.pooling) + settings.random_features) > WIDEST:
            raise UserError(
                f"icl-plus would keep a square matrix of side {width:,}, and the limit is {WIDEST:,}; "
                "lower method.random_features or keep fewer tokens with backbone.pooling"
            )

    def train_adapters(self, task: Task) -> None:
        settings, self.steps = self.settings, 0
        self.head.scale.data.fill_(_HEAD_SCALE)
        optimizer = torch.optim.AdamW(
            [{"params": part.parameters()} for part in (self.adapters, self.head)], fused=True
        )
        decay = cosine(settings.epochs * ceil(len(task.train) / settings.batch_size))

        def step(batch: Batch) -> Tensor:
            for group, rate in zip(optimizer.param_groups, (settings.lr, _HEAD_RATE), strict=True):
                group["lr"] = rate * decay(self.steps)
            self.steps += 1
            return update(F.cross_entropy(self.head(self.backbone(augment(batch.x, ["flip"]))), batch.y), optimizer)

        task.fit(task.train, step, optimizer, epochs=settings.epochs, batch_size=settings.batch_size)

    def embed(self, batch: Batch) -> Tensor:
        """The unit query: the tokens and their random ReLU features, with equal weight."""
        tokens = F.normalize(F.normalize(self.tokens(batch), dim=2).flatten(1))
        return F.normalize(torch.cat([tokens, F.normalize((tokens @ self.projection).relu())], 1))

    def learn(self, task: Task) -> None:
        self.adapt(task)
        with torch.no_grad():
            for batch in task.train.batches(1024):
                self.memory.add(self.embed(batch), batch.y, self.seen)
        self.memory.solve(self.settings.shrinkage * float(self.memory.gram.diagonal().mean()))

    def scores(self, batch: Batch) -> Tensor:
        return self.embed(batch) @ self.memory.weights
