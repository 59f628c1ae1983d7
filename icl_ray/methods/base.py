"""What a method is, and what the loop hands to it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from icl_ray.data.examples import Batch, Examples
from icl_ray.errors import UserError
from icl_ray.models.backbones import OWN, Backbone, BackboneSpec, Pooling, StoredBackbone
from icl_ray.settings import Flat, Settings

Input = Literal["pixels", "features", "second view"]
"""uint8 pixels, stored tokens, or stored tokens of a fixed augmented view (in training only)."""


class MethodSettings(Settings):
    name: str
    """A built-in method, an entry point, or `package.module:Class`."""
    preset: str | None = None
    """A named bundle of defaults, for methods that have them."""


class BatchSettings(MethodSettings):
    epochs: PositiveInt = 1
    """Passes over each task."""
    batch_size: PositiveInt = 32
    """Images a step, over all workers."""


@dataclass(frozen=True)
class Setup:
    spec: BackboneSpec
    frozen: bool
    pooling: Pooling
    device: torch.device
    task_sizes: tuple[int, ...]
    """Classes in each task, for methods whose authors fix the head or the memory in advance."""

    @property
    def classes(self) -> int:
        return sum(self.task_sizes)

    def require(self, method: str, architectures: Sequence[str]) -> None:
        if self.spec.architecture not in architectures:
            kinds = " or ".join(architectures)
            raise UserError(f"{method} needs a {kinds} as its backbone, and {self.spec.name} is not one")


class Fit(Protocol):
    def __call__(
        self,
        examples: Examples,
        step: Callable[[Batch], Tensor],
        *optimizers: torch.optim.Optimizer,
        epochs: int,
        batch_size: int,
        schedule: Callable[[int], float] | None = None,
        after_epoch: Callable[[int], None] | None = None,
    ) -> None:
        """Run `step`, which returns its loss, on shuffled batches, in training mode; the method is in evaluation
        mode otherwise. `schedule` gives each epoch's factor on the rates. Long fits resume from their last epoch."""


@dataclass(frozen=True)
class Task:
    train: Examples
    fit: Fit
    fewer: Callable[[int], Examples]
    """At most so many of each class of `train`: those that a run on a subset of that size learns from."""


S = TypeVar("S", bound=MethodSettings)


class Method(nn.Module, Generic[S]):
    """A continual learner. For each task the loop calls `grow`, then `learn`, then `scores`.

    Parameters, buffers, optimisers, and attributes that are tensors, numbers or lists of numbers are checkpointed.
    Random numbers must come from PyTorch's global generator.
    """

    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    defaults: ClassVar[Flat] = {}
    """Settings outside `method` that suit it, such as its backbone."""
    presets: ClassVar[dict[str, Flat]] = {}
    """The first is the default."""
    needs_frozen: ClassVar[bool | None] = None
    """The only value of `backbone.frozen` that it works with."""
    architectures: ClassVar[tuple[str, ...]] = ()
    """The only classes of backbone that it works with."""
    offline: ClassVar[bool] = False
    """Learn once, from all tasks together, after the last has arrived."""

    def __init__(self, settings: S, setup: Setup) -> None:
        super().__init__()
        self.settings, self.setup = settings, setup
        self.task, self.old, self.seen = -1, 0, 0  # the task's index; classes before it; classes with it

    @classmethod
    def inputs(cls, settings: Any, frozen: bool) -> dict[str, Input]:
        """What batches hold, by name."""
        return {"x": "features" if frozen else "pixels"}

    @classmethod
    def check(cls, settings: Any, setup: Setup) -> None:
        """Raise `UserError` for settings that cannot work together. Runs before anything starts."""
        if cls.defaults.get("backbone.name") == OWN and (setup.spec.name != OWN or setup.frozen):
            raise UserError(f"{settings.name} builds and trains its own network; of the backbone, set only its size")
        if cls.needs_frozen not in (None, setup.frozen):
            raise UserError(f"{settings.name} needs backbone.frozen={str(cls.needs_frozen).lower()}")
        if cls.architectures:
            setup.require(settings.name, cls.architectures)

    def grow(self) -> None:
        """Make room for classes `old` to `seen`. It sees no data, as it is also replayed to load a checkpoint."""

    def learn(self, task: Task) -> None:
        raise NotImplementedError

    def scores(self, batch: Batch) -> Tensor:
        """(N, seen) or wider; higher is likelier."""
        raise NotImplementedError

    def embed(self, batch: Batch) -> Tensor | None:
        """(N, D) representations, for t-SNE and eigenvalue figures."""
        return None

    def class_vectors(self) -> Tensor | None:
        """(seen, D) points that stand for the classes among those representations."""
        return None

    def make_backbone(self) -> Backbone | StoredBackbone:
        """A module from `batch.x` to (N, `width`) features, whichever form `batch.x` has."""
        if self.inputs(self.settings, self.setup.frozen)["x"] == "pixels":
            return Backbone(self.setup.spec, self.setup.frozen)
        return StoredBackbone(self.setup.spec)

    def advance(self) -> None:
        self.task, self.old = self.task + 1, self.seen
        self.seen += self.setup.task_sizes[self.task]
        with self.setup.device:
            self.grow()
        self.eval()


class Snapshot(nn.Module):
    """A fixed copy of a network, always in evaluation mode, such as a teacher. Take it in `grow`.

    It is not checkpointed and not counted, since it can be taken again from what is.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network: Any = copy.deepcopy(network).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "Snapshot":
        return self

    def forward(self, *inputs: Any) -> Any:
        return self.network(*inputs)


def trainable(*modules: nn.Module) -> list[nn.Parameter]:
    return [parameter for module in modules for parameter in module.parameters() if parameter.requires_grad]
