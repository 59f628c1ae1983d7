"""A finished run, opened again: its record, and classifying new images with it."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps

from icl_ray.config import RunConfig, make_config
from icl_ray.data.images import Catalog, decode, encode
from icl_ray.errors import UserError
from icl_ray.files import content_hash, home
from icl_ray.hardware import pick_here
from icl_ray.methods.base import Method, Setup
from icl_ray.methods.registry import find_method
from icl_ray.models.backbones import BackboneSpec
from icl_ray.models.compute import computing
from icl_ray.progress import silent
from icl_ray.reporting.artifacts import Artifacts
from icl_ray.reporting.client import open_client
from icl_ray.system2.answers import InProcess, Oracle
from icl_ray.system2.backends import Model, describe_model
from icl_ray.system2.deciding import Decider
from icl_ray.system2.routing import Fusion
from icl_ray.training import checkpoints
from icl_ray.training.evaluation import score
from icl_ray.training.feed import Feed
from icl_ray.training.loop import CHECKPOINT
from icl_ray.training.metrics import ranked
from icl_ray.training.plan import Learner

Picture = str | Path | Image.Image


def load(run_id: str) -> "Run":
    """Open a run of the MLflow store. Its record opens whatever the code has become; `predict` needs its method."""
    return Run(run_id)


class Run:
    def __init__(self, run_id: str) -> None:
        self._artifacts = Artifacts(open_client(), run_id)
        self.result = self._artifacts.result()
        """What `icl-ray run --json` printed."""
        self.classes: list[str] = self.result["record"]["classes"]

    def predictions(self) -> pd.DataFrame:
        """One row for each evaluated image, as recorded after the last task."""
        return self._artifacts.predictions()

    def predict(self, images: Picture | Iterable[Picture], system2: bool = False) -> list[dict[str, Any]]:
        """For each image: its `prediction`, that of `system1`, whether it was `escalated`, and the `top` scores."""
        if system2 and not (self.result["system2"] and self.result["status"] == "finished"):
            raise UserError("this run has no System 2 result; run it with system2.model first")
        catalog = _catalog([images] if isinstance(images, Picture) else list(images))
        rows, batch_size = np.arange(len(catalog.names)), self._config.eval.batch_size
        feed = Feed(self._learner, catalog)
        feed.extract(rows[:0], rows)
        with computing(self._learner.bf16):
            scores = score(self.method, feed, [rows], batch_size)
        final, hard = scores.argmax(1), np.zeros(len(rows), bool)
        if system2:
            oracle, fusion = (
                Oracle(self._system2.model, self._system2, catalog, silent),
                self.result["system2"]["fusion"],
            )
            decider = Decider(self._config.system2, oracle, self.classes)
            decisions = decider.decide(scores, rows, fusion and Fusion(**fusion), np.zeros_like(rows), batch_size)
            final, hard = decisions.predictions, decisions.hard
        return [
            {
                "image": catalog.names[row],
                "prediction": [*self.classes, None][final[row]],
                "system1": self.classes[best[0]],
                "escalated": bool(hard[row]),
                "top": {self.classes[label]: float(scores[row, label]) for label in best},
            }
            for row, best in enumerate(ranked(scores, 5))
        ]

    @cached_property
    def method(self) -> Method[Any]:
        """The trained System 1, a `torch.nn.Module`."""
        path = (home() / self.result["record"]["folder"]).parent / CHECKPOINT
        if not checkpoints.read_note(path):
            raise UserError(f"the run's checkpoint {path} is missing or damaged; is ICL_RAY_HOME the one it ran with?")
        with torch.random.fork_rng([]):
            method = self._learner.build(len(self._learner.setup.task_sizes))
        checkpoints.load(path, method)
        return method

    @cached_property
    def _config(self) -> RunConfig:
        return make_config(self.result["config"])

    @cached_property
    def _learner(self) -> Learner:
        config, record = self._config, self.result["record"]
        spec, device = BackboneSpec.model_validate(record["backbone"]), torch.device(_device(config.device))
        setup = Setup(spec, config.backbone.frozen, config.backbone.pooling, device, tuple(record["task_sizes"]))
        return Learner(find_method(config.method.name), config.method, setup, config.precision, config.seed)

    @cached_property
    def _system2(self) -> InProcess:
        model: Model = describe_model(self._config.system2, lambda device, precision: (_device(device), precision))
        return InProcess(model)


def _device(recorded: str) -> str:
    return "cpu" if recorded == "cpu" else pick_here("auto", "fp32")[0]


def _catalog(images: list[Picture]) -> Catalog:
    if not images:
        raise UserError("give at least one image")
    names = [f"image {row}" if isinstance(image, Image.Image) else str(image) for row, image in enumerate(images)]

    def read(row: int) -> bytes:
        if isinstance(image := images[row], Image.Image):
            upright = ImageOps.exif_transpose(image)
            return encode(upright.convert("RGB") if upright.mode in ("CMYK", "YCbCr", "HSV", "F") else upright)
        try:
            return Path(image).expanduser().read_bytes()
        except OSError as error:
            raise UserError(f"cannot read {image}: {error.strerror}") from None

    hashes = []
    for row, name in enumerate(names):
        decode(data := read(row), name)
        hashes.append(content_hash(data))
    blank = np.zeros(len(names), int)
    return Catalog([], blank, blank, np.array(hashes, object), np.array(names, object), read)
