"""ICL's retrieval with a value memory that is solved for, not trained, and so cannot forget."""

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from icl_ray.data.examples import Batch
from icl_ray.errors import UserError
from icl_ray.methods.base import Setup, Task
from icl_ray.methods.ridge import Ridge, RidgeMethod, RidgeSettings
from icl_ray.models.weights import SMALL_MLLM

WIDEST = 20_000


class ICLPlusSettings(RidgeSettings):
    shrinkage: PositiveFloat = 0.03
    """The ridge penalty, as a share of the mean eigenvalue of the queries' second moments."""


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
            raise UserError(f"icl-plus would keep a square matrix of side {width:,}, and the limit is {WIDEST:,}")

    def embed(self, batch: Batch) -> Tensor:
        """The unit query: the tokens and their random ReLU features, with equal weight."""
        tokens = F.normalize(F.normalize(self.tokens(batch), dim=2).flatten(1))
        return F.normalize(torch.cat([tokens, F.normalize((tokens @ self.projection).relu())], 1))

    def learn(self, task: Task) -> None:
        self.adapt(task)
        with torch.no_grad():
            for batch in task.train.batches(1024 if self.settings.adapter == "none" else 64):
                self.memory.add(self.embed(batch), batch.y, self.seen)
        self.memory.solve(self.settings.shrinkage * float(self.memory.gram.diagonal().mean()))

    def scores(self, batch: Batch) -> Tensor:
        return self.embed(batch) @ self.memory.weights
