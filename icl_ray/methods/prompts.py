"""What L2P and DualPrompt share: a frozen ViT, prompts chosen by stored queries, and an optional buffer."""

from typing import Any, Literal, TypeVar

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from icl_ray.data.augment import Step
from icl_ray.data.examples import Batch
from icl_ray.methods.base import Input
from icl_ray.methods.gradient import ReplaySettings
from icl_ray.methods.losses import one_hot
from icl_ray.methods.replay import ReplayMethod
from icl_ray.models.attachments import VITS
from icl_ray.models.compute import update
from icl_ray.models.weights import VIT_21K


class PromptSettings(ReplaySettings):
    epochs: PositiveInt = 5
    optimizer: Literal["sgd", "adam", "adamw"] = "adam"
    augment: list[Step] = ["resized-crop", "flip"]
    buffer: NonNegativeInt = 0
    replay_batch: PositiveInt = 16
    pull: NonNegativeFloat = 1
    """λ, the weight that draws the chosen keys to the query."""
    test_voting: bool = False
    """Let a test batch vote on one set of prompts, as published. It leaks the task, as batches hold one task each."""


def uniform(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-1, 1))


def choose(similarities: Tensor, count: int, vote: bool) -> Tensor:
    """Each image's best keys, or the batch's most chosen ones for every image."""
    chosen = similarities.topk(count).indices
    if not vote:
        return chosen
    votes = one_hot(chosen.flatten(), similarities.shape[1]).sum(0)
    return votes.argsort(descending=True, stable=True)[:count].expand_as(chosen)


P = TypeVar("P", bound=PromptSettings)


class PromptMethod(ReplayMethod[P]):
    defaults = {"backbone.name": VIT_21K, "backbone.frozen": True}
    needs_frozen = True
    architectures = VITS

    @classmethod
    def inputs(cls, settings: Any, frozen: bool) -> dict[str, Input]:
        return {"x": "pixels", "query": "features"}

    def make_head(self) -> nn.Module:
        """As a ViT's head starts. PyTorch's wider draw would outweigh the few steps of a short task."""
        head = nn.Linear(self.setup.spec.width, self.setup.classes)
        nn.init.normal_(head.weight, std=0.02)
        nn.init.zeros_(head.bias)
        return head

    def prompted(self, pixels: Tensor, queries: Tensor, labels: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Features, and the summed cosine between each unit query and its keys. Labels are given in training."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        batch = batch + self.replay()
        features, likeness = self.prompted(self.augment(batch.x), F.normalize(batch["query"][:, 0]), batch.y)
        first = 0 if self.settings.buffer else self.old  # without replay, old outputs are left alone
        loss = F.cross_entropy(self.net.head(features)[:, first : self.seen], batch.y - first)
        return loss - self.settings.pull * likeness.mean()

    def step(self, batch: Batch, optimizer: Optimizer) -> Tensor:
        loss = update(self.loss(batch), optimizer, clip=1)
        self.buffer.offer(batch)
        return loss

    def embed(self, batch: Batch) -> Tensor:
        return self.prompted(batch.x, F.normalize(batch["query"][:, 0]))[0]

    def scores(self, batch: Batch) -> Tensor:
        return self.net.head(self.embed(batch))
