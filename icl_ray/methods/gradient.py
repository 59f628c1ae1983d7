"""The base of methods that train a classifier by gradient descent."""

from collections.abc import Callable, Iterable, Sequence
from math import cos, pi
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from icl_ray.data.augment import Step, augment
from icl_ray.data.examples import Batch, Examples
from icl_ray.errors import UserError
from icl_ray.methods.base import BatchSettings, Method, MethodSettings, Setup, Snapshot, Task, trainable
from icl_ray.methods.losses import decorrelation
from icl_ray.models.compute import update
from icl_ray.models.heads import Classifier, LinearHead

Share = Annotated[float, Field(ge=0, le=1)]
Schedule = Callable[[int], float]


class GradientSettings(BatchSettings):
    lr: PositiveFloat = 0.1
    """The learning rate."""
    first_lr: PositiveFloat | None = None
    """That of the first task, if it differs."""
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    """Made afresh for each task."""
    momentum: Share = 0
    """Of SGD."""
    weight_decay: NonNegativeFloat = 0
    """As the optimiser applies it."""
    drops: list[Share] = []
    """The rate falls after these shares of the epochs, so the schedule scales with `epochs`."""
    drop_factor: Share = 0.1
    """By which it falls."""
    cosine_to: Share | None = None
    """Decay along a cosine to this share of the rate, in place of drops."""
    warmup: Share = 0
    """The share of the epochs over which the rate rises."""
    augment: list[Step] = ["crop", "flip"]
    """Applied to pixels. Stored features are not augmented."""
    cwd: NonNegativeFloat = 0
    """The weight of class-wise decorrelation (CwD) in the first task."""


class ReplaySettings(GradientSettings):
    buffer: NonNegativeInt = 500
    """Replay capacity in images."""
    replay_batch: PositiveInt = 32
    """Replayed images a draw."""


G = TypeVar("G", bound=GradientSettings)


class GradientMethod(Method[G]):
    """By default: a backbone, one linear head over all classes, and cross-entropy on each task in turn."""

    Settings: ClassVar[type[MethodSettings]] = GradientSettings
    defaults = {"backbone.name": "cifar-resnet18", "backbone.frozen": False}

    def __init__(self, settings: G, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.net: Any = self.make_network()

    @classmethod
    def check(cls, settings: Any, setup: Setup) -> None:
        super().check(settings, setup)
        if settings.cwd and setup.frozen:
            raise UserError("method.cwd shapes the backbone, so it needs backbone.frozen=false")

    def make_network(self) -> nn.Module:
        """It has a `backbone` from inputs to features."""
        return Classifier(self.make_backbone(), self.make_head())

    def make_head(self) -> nn.Module:
        return nn.Linear(self.setup.spec.width, self.setup.classes)

    def augment(self, x: Tensor) -> Tensor:
        return augment(x, self.settings.augment)

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.net(self.augment(batch.x)), batch.y)

    def objective(self, batch: Batch) -> Tensor:
        """`loss`, and CwD on the first features that it computes, which begin with those of the batch."""
        if self.task or not self.settings.cwd:
            return self.loss(batch)
        outputs: list[Any] = []
        with self.net.backbone.register_forward_hook(lambda _, __, output: outputs.append(output)):
            loss = self.loss(batch)
        features = outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0]
        return loss + self.settings.cwd * decorrelation(features[: len(batch.y)], batch.y, self.seen)

    def step(self, batch: Batch, optimizer: Optimizer) -> Tensor:
        return update(self.objective(batch), optimizer)

    def learn(self, task: Task) -> None:
        self.fit(task, task.train)

    def scores(self, batch: Batch) -> Tensor:
        return self.net(batch.x)

    def embed(self, batch: Batch) -> Tensor:
        return self.net.backbone(batch.x)

    def fit(
        self, task: Task, examples: Examples, *others: Optimizer, after_epoch: Callable[[int], None] | None = None
    ) -> None:
        """The main phase: `step`, on everything that is trainable, under the settings' schedule."""
        settings = self.settings
        optimizer = self.make_optimizer(trainable(self), (not self.task and settings.first_lr) or settings.lr)
        task.fit(
            examples,
            lambda batch: self.step(batch, optimizer),
            optimizer,
            *others,
            epochs=settings.epochs,
            batch_size=settings.batch_size,
            schedule=self.schedule(settings.epochs),
            after_epoch=after_epoch,
        )

    def tune(
        self,
        task: Task,
        examples: Examples,
        loss: Callable[[Batch], Tensor],
        parameters: Iterable[Tensor],
        *,
        epochs: int,
        lr: float,
        schedule: Schedule | None = None,
    ) -> None:
        """A side phase, such as balanced fine-tuning. Only `parameters` learn, even those that are frozen otherwise."""
        wanted, before = set(parameters), {parameter: parameter.requires_grad for parameter in self.parameters()}
        for parameter in before:
            parameter.requires_grad_(parameter in wanted)
        optimizer = self.make_optimizer(trainable(self), lr)
        task.fit(
            examples,
            lambda batch: update(loss(batch), optimizer),
            optimizer,
            epochs=epochs,
            batch_size=self.settings.batch_size,
            schedule=schedule,
        )
        for parameter, flag in before.items():
            parameter.requires_grad_(flag)

    def make_optimizer(self, parameters: Sequence[Tensor], lr: float) -> Optimizer:
        settings = self.settings
        if settings.optimizer == "sgd":
            return torch.optim.SGD(parameters, lr, settings.momentum, weight_decay=settings.weight_decay, fused=True)
        kind = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.AdamW
        return kind(parameters, lr, weight_decay=settings.weight_decay, fused=True)

    def schedule(self, epochs: int) -> Schedule:
        settings, warm = self.settings, int(self.settings.warmup * epochs)
        if settings.cosine_to is None:
            decay = dropping(epochs, settings.drops, settings.drop_factor)
        else:
            decay = cosine(epochs, settings.cosine_to)
        return lambda epoch: decay(epoch) * min(1, (epoch + 1) / (warm + 1))


class Distilling(GradientMethod[G]):
    """Before each task the network is kept as `teacher`, and its head gains the new classes."""

    def make_head(self) -> nn.Module:
        return LinearHead(self.setup.spec.width)

    def grow(self) -> None:
        self.teacher = Snapshot(self.net)
        self.net.head.grow(self.seen - self.old)


def dropping(epochs: int, shares: Sequence[float], factor: float = 0.1) -> Schedule:
    return lambda epoch: factor ** sum(epoch >= max(1, round(share * epochs)) for share in shares)


def cosine(epochs: int, floor: float = 0) -> Schedule:
    return lambda epoch: floor + (1 - floor) * (1 + cos(pi * epoch / epochs)) / 2


def flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def flat_gradient(parameters: Sequence[Tensor]) -> Tensor:
    return flat(torch.zeros_like(p) if p.grad is None else p.grad for p in parameters)


def step_along(gradient: Tensor, parameters: Sequence[Tensor], optimizer: Optimizer) -> None:
    """An optimiser step with a flat gradient in place of the computed one."""
    for parameter, part in zip(parameters, gradient.split([p.numel() for p in parameters]), strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))
    optimizer.step()
    optimizer.zero_grad()


@torch.no_grad()
def move_towards(targets: Iterable[Tensor], sources: Iterable[Tensor], share: float) -> None:
    torch._foreach_lerp_(list(targets), list(sources), share)
