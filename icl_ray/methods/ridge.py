"""Ridge regression from running sums, which equals one fit on all data, and first-task adaptation in front of it."""

from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any, Literal, TypeVar

import torch
from cachetools import LRUCache
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from icl_ray.data.augment import augment
from icl_ray.data.examples import Batch
from icl_ray.methods.base import BatchSettings, Input, Setup, Task, trainable
from icl_ray.methods.frozen import FrozenMethod
from icl_ray.methods.gradient import cosine
from icl_ray.methods.losses import one_hot
from icl_ray.models.attachments import VITS, attach_adapters
from icl_ray.models.compute import accelerate, update
from icl_ray.models.heads import CosineHead

_BLOCK, _SCORED_BYTES = 1024, 2**29


class Ridge(nn.Module):
    def __init__(self, width: int, device: torch.device) -> None:
        super().__init__()
        self.gram = torch.zeros(width, width, device=device)  # symmetric, so only its lower half is kept up to date
        self.sums = self.weights = torch.zeros(width, 0, device=device)

    def add(self, inputs: Tensor, labels: Tensor, classes: int) -> None:
        for start in range(0, len(self.gram), _BLOCK):
            stop = start + _BLOCK
            self.gram[start:stop, :stop].addmm_(inputs[:, start:stop].T, inputs[:, :stop])
        self.sums = F.pad(self.sums, (0, classes - self.sums.shape[1])) + inputs.T @ one_hot(labels, classes)

    def solve(self, penalty: float) -> None:
        """A penalty too small for float32 to tell from none is raised until the system can be solved."""
        penalty = max(penalty, 1e-8 * float(self.gram.trace()))
        for _ in range(8):
            matrix = self.gram.clone()
            matrix.diagonal().add_(penalty)
            factor, failed = torch.linalg.cholesky_ex(matrix)
            if not failed:
                break
            penalty *= 10
        self.weights = torch.cholesky_solve(self.sums, factor)


class RidgeSettings(BatchSettings):
    random_features: NonNegativeInt = 10_000
    """The width of the fixed random ReLU layer. With 0 there is none."""
    adapter: Literal["none", "adapter", "ssf"] = "none"
    """Modules in the ViT that learn from the first task alone. With them, features cannot come from the store."""
    epochs: PositiveInt = 20
    """Of that adaptation."""
    batch_size: PositiveInt = 48


R = TypeVar("R", bound=RidgeSettings)


class RidgeMethod(FrozenMethod[R]):
    def __init__(self, settings: R, setup: Setup) -> None:
        super().__init__(settings, setup)
        if settings.adapter != "none":
            self.adapters = attach_adapters(self.backbone.network, setup.spec.width, settings.adapter)
            self.scored: LRUCache[bytes, Tensor] = LRUCache(_SCORED_BYTES, lambda tokens: tokens.nbytes)

    @classmethod
    def inputs(cls, settings: Any, frozen: bool) -> dict[str, Input]:
        return {"x": "features" if settings.adapter == "none" else "pixels"}

    @classmethod
    def check(cls, settings: Any, setup: Setup) -> None:
        super().check(settings, setup)
        if settings.adapter != "none":
            setup.require(settings.name, VITS)

    def tokens(self, batch: Batch) -> Tensor:
        """Stored ones, or the adapted ViT's. That is fixed after the first task, so it reads a test batch only once."""
        if self.settings.adapter == "none":
            return batch.x
        encode = partial(accelerate, partial(self.backbone.tokens, pooling=self.setup.pooling), batch.x)
        if "y" in batch:
            return encode()
        if (tokens := self.scored.get(key := sha256(batch.x.cpu().numpy().tobytes()).digest())) is None:
            tokens = encode().cpu()
            with suppress(ValueError):  # a batch that is larger than the cache
                self.scored[key] = tokens
        return tokens.to(self.setup.device)

    def embed(self, batch: Batch) -> Tensor:
        return self.tokens(batch)[:, 0]

    def adapt(self, task: Task) -> None:
        if self.old or self.settings.adapter == "none":
            return
        self.head, epochs = CosineHead(self.setup.spec.width), self.settings.epochs
        self.head.grow(self.seen)
        optimizer = torch.optim.SGD(trainable(self.to(self.setup.device)), 0.01, 0.9, weight_decay=5e-4, fused=True)

        def step(batch: Batch) -> Tensor:
            features = self.backbone(augment(batch.x, ["resized-crop", "flip"]))
            return update(F.cross_entropy(self.head(features), batch.y), optimizer)

        task.fit(
            task.train, step, optimizer, epochs=epochs, batch_size=self.settings.batch_size, schedule=cosine(epochs)
        )
        del self.head
