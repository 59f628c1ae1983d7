"""One training, fully decided: what it runs on, what it is called, and where its files are."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from icl_ray.data.stream import Stream
from icl_ray.files import fingerprint, home
from icl_ray.methods.base import Input, Method, MethodSettings, Setup
from icl_ray.models.compute import reseed
from icl_ray.sources import source_hash


@dataclass(frozen=True)
class Learner:
    """What is needed to build a method and feed it."""

    method: type[Method[Any]]
    settings: MethodSettings
    setup: Setup
    precision: str
    seed: int

    @property
    def inputs(self) -> dict[str, Input]:
        return self.method.inputs(self.settings, self.setup.frozen)

    @property
    def bf16(self) -> bool:
        """Heads on stored features are too small to gain from it, and fp16 is for frozen networks only."""
        return self.precision == "bf16" and "pixels" in self.inputs.values()

    def build(self, tasks: int = 0) -> Method[Any]:
        """A fresh method, with the structure that it has after so many tasks."""
        reseed(self.seed)
        method = self.method(self.settings, self.setup).to(self.setup.device).eval()
        for _ in range(tasks):
            method.advance()
        return method


@dataclass(frozen=True)
class Training:
    learner: Learner
    stream: Stream
    eval_batch_size: int
    workers: int
    attempt: int = 0
    """Counts forced re-runs, each of which has a folder of its own."""

    @cached_property
    def code(self) -> str:
        return source_hash(self.learner.method.__module__, "icl_ray.training.loop")

    @cached_property
    def identity(self) -> str:
        learner, setup = self.learner, self.learner.setup
        return fingerprint(
            learner.settings.model_dump(mode="json"),
            [setup.spec.identity(), setup.frozen, setup.pooling, setup.device.type, learner.precision],
            [learner.seed, self.eval_batch_size, self.workers, self.stream.fingerprint, self.code],
            torch.__version__.partition("+")[0],
        )

    @property
    def folder(self) -> Path:
        return home() / "runs" / self.identity / str(self.attempt)
