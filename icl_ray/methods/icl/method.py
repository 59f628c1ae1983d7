"""ICL's System 1 (Qi et al., CVPR 2024)."""

from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from icl_ray.data.examples import Batch
from icl_ray.methods.base import BatchSettings, Input, Method, Setup, Task, trainable
from icl_ray.methods.buffers import BalancedReservoir
from icl_ray.methods.exemplars import Exemplars, class_means, embed_all
from icl_ray.methods.icl.losses import batch_weights, stabilisation_loss, vmf_loss
from icl_ray.methods.icl.memory import QueryMemory, ValueMemory
from icl_ray.models.compute import accelerate, update
from icl_ray.models.weights import SMALL_MLLM


class ICLSettings(BatchSettings):
    """The defaults here are the paper's; the `fast` preset overrides some."""

    batch_size: PositiveInt = 10
    """Stream images a step."""
    replay_batch: PositiveInt = 10
    """Replayed images a step, from the second task on."""
    buffer: NonNegativeInt = 500
    """Replay capacity in images."""
    selection: Literal["reservoir", "herding"] = "reservoir"
    """How each class's share of the buffer is filled: at random, or with the images that best keep its mean.
    A buffer with fewer places than there are classes is always a reservoir."""
    kappa: PositiveFloat = 1.0
    """κ, the concentration: it multiplies the cosine."""
    lambda_: NonNegativeFloat = Field(0.1, alias="lambda")
    """λ, the weight of the gradient-stabilisation loss."""
    delta: NonNegativeFloat = 0.1
    """δ, that loss's margin."""
    negatives: Literal["classes", "images"] = "classes"
    """Whether a class counts once (the paper), or once for each of its images in the batch (the authors' code)."""
    em: bool = True
    """Update value and query memory in turn. Otherwise both take one step together, on every batch."""
    start: Literal["random", "features"] = "random"
    """`features` starts the class MLP as a rotation, and new values at the mean direction of their class's queries."""
    e_steps: NonNegativeInt = 60
    """Batches of each task on which the value memory learns."""
    lr: PositiveFloat = 1e-4
    """Adam's rate for the query memory."""
    memory_lr: PositiveFloat = 1e-4
    """Adam's rate for the value memory."""
    second_view: bool = True
    """Train on one stored augmented view of each image as well."""
    hidden: PositiveInt = 3072
    """Width of the MLP that makes class tokens."""
    attention: PositiveInt = 768
    """Width of the attention that makes task tokens."""
    class_dim: PositiveInt = 768
    """d_c. The authors use 896, with `task_dim` 128, on CIFAR-10 and ImageNet-R."""
    task_dim: PositiveInt = 256
    """d_τ."""


_FAST = {  # chosen on validation data; docs/icl.md gives the trials
    "second_view": False,
    "start": "features",
    "selection": "herding",
    "kappa": 32,
    "lambda": 0.01,
    "lr": 2e-5,
    "batch_size": 50,
    "replay_batch": 50,
    "hidden": 1536,
    "attention": 128,
    "task_dim": 64,
}


class ICL(Method[ICLSettings]):
    """Interactive Continual Learning: query and value memory on a frozen ViT, trained by EM with replay."""

    Settings = ICLSettings
    defaults = {"system2.model": SMALL_MLLM}
    needs_frozen = True
    presets = {
        "fast": {f"method.{key}": value for key, value in _FAST.items()},
        "paper": {"backbone.pooling": "all", "system2.rule": "paper", "eval.batch_size": 10},
    }

    def __init__(self, settings: ICLSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.queries = QueryMemory(
            setup.spec.width, settings.hidden, settings.attention, settings.class_dim, settings.task_dim
        ).to(setup.device)
        if settings.start == "features":
            self.queries.keep_geometry()
        self.values = ValueMemory(settings.class_dim, settings.task_dim)
        herding = settings.selection == "herding" and settings.buffer >= setup.classes
        self.buffer = Exemplars() if herding else BalancedReservoir(settings.buffer)
        # Adam keeps separate moments for each tensor, so one optimiser with two groups is the paper's two.
        self.optimizer = torch.optim.Adam(self.queries.parameters(), settings.lr, fused=True)
        self.steps = 0

    @classmethod
    def inputs(cls, settings: ICLSettings, frozen: bool) -> dict[str, Input]:
        return {"x": "features", "view": "second view"} if settings.second_view else {"x": "features"}

    def grow(self) -> None:
        self.values.grow(self.seen - self.old)
        self.optimizer.add_param_group({"params": trainable(self.values), "lr": self.settings.memory_lr})
        self.steps = 0

    def learn(self, task: Task) -> None:
        if self.settings.start == "features":
            queries = embed_all(task.train, self.embed)
            self.values.point(class_means(queries, task.train.labels, range(self.old, self.seen)))
        if isinstance(self.buffer, Exemplars):
            self.buffer.herd(task.train, lambda batch: batch.x.mean(1), self.settings.buffer // self.seen)
        task.fit(task.train, self.step, epochs=self.settings.epochs, batch_size=self.settings.batch_size)

    def step(self, batch: Batch) -> Tensor:
        replayed = self.buffer.contents.sample(self.settings.replay_batch) if self.old else None
        parts = [batch, replayed] if replayed else [batch]
        views = [name for name in ("x", "view") if name in batch]
        labels = [part.y.repeat(len(views)) for part in parts]
        queries = accelerate(self.queries, torch.cat([part[view] for part in parts for view in views]))
        if self.settings.em:
            if self.steps < self.settings.e_steps:
                update(self.loss(queries.detach(), self.values(), labels), self.optimizer, trainable(self.values))
            loss = update(self.loss(queries, self.values().detach(), labels), self.optimizer, self.queries.parameters())
        else:
            loss = update(self.loss(queries, self.values(), labels), self.optimizer)
        if isinstance(self.buffer, BalancedReservoir):
            self.buffer.offer(batch)
        self.steps += 1
        return loss

    def loss(self, queries: Tensor, values: Tensor, labels: list[Tensor]) -> Tensor:
        """Eq. 24 on the stream batch, plus the same on the replayed one."""
        settings, total = self.settings, queries.new_zeros(())
        for cosines, y in zip((queries @ values.T).split([len(y) for y in labels]), labels, strict=True):
            weights = batch_weights(y, self.seen, once=settings.negatives == "classes")
            total = total + vmf_loss(cosines, y, weights, settings.kappa)
            total = total + settings.lambda_ * stabilisation_loss(cosines, y, weights, settings.delta)
        return total

    def embed(self, batch: Batch) -> Tensor:
        return accelerate(self.queries, batch.x)

    def class_vectors(self) -> Tensor:
        return self.values()

    def scores(self, batch: Batch) -> Tensor:
        return self.embed(batch) @ self.values().T
