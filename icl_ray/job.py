"""One run, from its settings to its result: System 1's training, then System 2's part."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch

from icl_ray.config import RunConfig
from icl_ray.data.datasets import open_catalog
from icl_ray.data.images import Catalog
from icl_ray.data.stream import Stream, make_stream
from icl_ray.errors import UserError, cause
from icl_ray.files import fingerprint, home, read_json
from icl_ray.hardware import Picker, pick_here
from icl_ray.layout import RESULT, Result
from icl_ray.methods.base import Setup
from icl_ray.methods.registry import find_method
from icl_ray.models.backbones import describe_backbone
from icl_ray.models.compute import computing, is_leader
from icl_ray.models.features import Features
from icl_ray.progress import Progress, silent
from icl_ray.results import write_result
from icl_ray.sources import source_hash
from icl_ray.system2.answers import Ask, InProcess
from icl_ray.system2.backends import Model, describe_model
from icl_ray.system2.consultation import Consultation
from icl_ray.training.feed import Feed
from icl_ray.training.loop import ignore_task, read_history, scored_rows, train
from icl_ray.training.plan import Learner, Training


@dataclass(frozen=True)
class Job:
    config: RunConfig
    training: Training
    model: Model | None
    """System 2."""

    @cached_property
    def identity(self) -> str:
        """Of the evaluation: the training, and how System 2 is used on top of it."""
        system2: Any = None
        if self.model:
            rule = self.config.system2.model_dump(include={"rule", "k", "budget", "alpha", "when"})
            system2 = [self.model.identity, rule, source_hash("icl_ray.system2.consultation")]
        return fingerprint(self.training.identity, system2)

    @property
    def folder(self) -> Path:
        return self.training.folder / self.identity

    def result(self) -> Result | None:
        """Finished or incomplete. Whichever job wrote it, it bears this one's experiment and paths."""
        result = read_json(self.folder / RESULT)
        return result and result | {"config": self.config.flat()}

    def finished(self) -> bool:
        return (self.result() or {}).get("status") == "finished" and self.trained()

    def trained(self) -> bool:
        return len(read_history(self.training.folder)) == len(self.training.stream.tasks)


class Planner:
    """Turns settings into jobs: checks all that can be checked before training, and fetches what is needed.

    Jobs of one planner share the datasets and streams that they have in common.
    """

    def __init__(self, pick: Picker = pick_here, progress: Progress = silent) -> None:
        self._pick, self._progress = cache(pick), progress
        self._backbone, self._model = cache(describe_backbone), cache(describe_model)
        self._catalogs: dict[str, Catalog] = {}
        self._streams: dict[str, Stream] = {}

    def __call__(self, config: RunConfig, force: bool = False, attempt: int | None = None) -> Job:
        """The job's `config` leaves nothing to be chosen. It continues the latest attempt, unless `force` is set."""
        stream, spec = self._stream(config), self._backbone(config.backbone)
        method, (device, precision) = find_method(config.method.name), self._pick(config.device, config.precision)
        if precision == "fp16" and "pixels" in method.inputs(config.method, config.backbone.frozen).values():
            if config.precision == "fp16":
                raise UserError("precision=fp16 is for frozen backbones; networks are trained in bf16 or fp32")
            precision = "fp32"
        sizes = tuple(map(len, stream.tasks))
        setup = Setup(spec, config.backbone.frozen, config.backbone.pooling, torch.device(device), sizes)
        method.check(config.method, setup)
        learner = Learner(method, config.method, setup, precision, config.seed)
        training = Training(learner, stream, config.eval.batch_size, config.workers)
        if attempt is None:
            attempts = [int(folder.name) for folder in training.folder.parent.glob("[0-9]*")]
            attempt = max(attempts) + force if attempts else 0
        training = replace(training, attempt=attempt) if attempt else training
        model = self._model(config.system2, self._pick) if config.system2.model else None
        chosen = model.model_dump(include={"backend", "revision", "device", "precision"}) if model else {}
        settled = {
            "device": device,
            "precision": precision,
            "stream": config.stream.model_copy(update={"tasks": len(sizes)}),
            "backbone": config.backbone.model_copy(update={"name": spec.name, "revision": spec.revision}),
            "system2": config.system2.model_copy(update=chosen),
        }
        return Job(config.model_copy(update=settled), training, model)

    def _stream(self, config: RunConfig) -> Stream:
        source = config.data.model_dump_json(include={"name", "path", "label_column"})
        if source not in self._catalogs:
            self._catalogs[source] = open_catalog(config.data, self._progress)
        choices = (config.data, config.stream, config.eval.split == "validation", config.system2.held_out)
        if (key := repr(choices)) not in self._streams:
            self._streams[key] = make_stream(self._catalogs[source], *choices)
        return self._streams[key]


def check_disk(jobs: Iterable[Job]) -> int:
    """The bytes of features that the jobs will add to the store. Refuses what cannot fit."""
    wanted: dict[Path, tuple[Features, set[str]]] = {}
    for training in (job.training for job in jobs):
        stream = training.stream
        for features, rows in Feed(training.learner, stream.catalog).needs(stream.train.rows, scored_rows(training)):
            wanted.setdefault(features.store.folder, (features, set()))[1].update(stream.catalog.hashes[rows])
    needed = sum(features.bytes_each * features.store.count_absent(keys) for features, keys in wanted.values())
    home().mkdir(parents=True, exist_ok=True)
    if needed > (free := shutil.disk_usage(home()).free):
        raise UserError(
            f"the features need {needed / 1e9:,.1f} GB, and {home()} has {free / 1e9:,.1f} GB free; "
            "set ICL_RAY_HOME, a coarser backbone.pooling or a subset"
        )
    return needed


def execute(
    job: Job, pool: Ask | None = None, progress: Progress = silent, evaluated: Callable[[int], None] = ignore_task
) -> None:
    """Do what is left of the job and write its result. Without a pool, System 2 is loaded in this process."""
    with computing(workers=job.training.workers):
        leader = is_leader()
    if not (job.model and leader):
        history = train(job.training, progress, evaluated)
        if leader:
            write_result(job.folder, job.config, job.training, history)
        return
    settings, ask = job.config.system2, pool or InProcess(job.model)
    with closing(Consultation(job.training, settings, job.model, ask, progress, overlap=bool(pool))) as consultation:

        def tell_both(task: int) -> None:
            consultation.evaluated(task)
            evaluated(task)

        history = train(job.training, progress, tell_both)
        try:
            consulted, error = consultation.finish(), None
        except Exception as failure:  # whatever a back end raises, System 1's results are kept
            consulted, error = {}, cause(failure)
        write_result(job.folder, job.config, job.training, history, consultation, consulted, error)
