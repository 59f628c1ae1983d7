"""A run's result: the object that `--json` prints, and the per-image files beside it."""

import base64
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from icl_ray.config import RunConfig
from icl_ray.data.images import encode
from icl_ray.files import atomic, home, write_json
from icl_ray.layout import EMBEDDINGS, FORMAT, GALLERY, PREDICTIONS, RESULT, Result
from icl_ray.system2.consultation import Consultation, Consulted
from icl_ray.system2.routing import margins
from icl_ray.training.evaluation import load_arrays, save_arrays
from icl_ray.training.loop import History
from icl_ray.training.metrics import summarise, task_of, within_task
from icl_ray.training.plan import Training

GALLERY_SIZE = 12


def write_result(
    folder: Path,
    config: RunConfig,
    training: Training,
    history: History,
    consultation: Consultation | None = None,
    consulted: dict[int, Consulted] | None = None,
    error: str | None = None,
) -> None:
    stream, consulted = training.stream, consulted or {}
    images = np.bincount(task_of(stream.test.labels, stream.tasks)).tolist()
    last = consulted.get(len(history) - 1)
    matrices = {name: [entry[name] for entry in history] for name in ("class_il", "task_il", "top5")}
    if last:
        for name in ("class_il", "task_il"):
            matrices[f"system2_{name}"] = [
                consulted[t].rows[name] if t in consulted else None for t in range(len(history))
            ]
    metrics = {name: summarise(matrix, images) for name, matrix in matrices.items()}
    final = {name: values["final_accuracy"] for name, values in metrics.items()}
    side = "system2_" if consultation else ""
    stages = ("extraction", "training", "evaluation")
    seconds = {stage: sum(entry.get(f"{stage}_seconds", 0) for entry in history) for stage in stages}
    result: Result = {
        "format": FORMAT,
        "status": "incomplete" if error else "finished",
        "error": error,
        "method": config.method.name,
        "preset": config.method.preset,
        "class_il": final.get(f"{side}class_il"),
        "task_il": final.get(f"{side}task_il"),
        "system1_class_il": final["class_il"],
        "system1_task_il": final["task_il"],
        "matrix": matrices["class_il"],
        "matrices": matrices,
        "metrics": metrics,
        "system2": None,
        "parameters": history[-1]["parameters"],
        "bytes_carried": history[-1]["bytes_carried"],
        "images_extracted": sum(entry.get("images_extracted", 0) for entry in history),
        "seconds": seconds,
        "config": config.flat(),
        "record": _record(folder, config, training, history, images),
    }
    if consultation:
        oracle = consultation.oracle
        held = sum(len(stream.catalog.read(row)) for row in stream.calibration.rows)
        result["bytes_carried"] += held
        seconds["system2"] = consultation.seconds
        result["system2"] = {
            "model": oracle.model.model_dump(),
            "rule": config.system2.rule,
            "depends_on_batch": config.system2.rule == "paper",
            "calibration_images": len(stream.calibration),
            "questions": len(oracle.wanted),
            "store_hits": len(oracle.wanted) - oracle.computed,
        } | (last.facts if last else {})
    _write_images(folder, training, last)
    _write_embeddings(folder, training, history)
    write_json(folder / RESULT, result)


def _record(folder: Path, config: RunConfig, training: Training, history: History, images: list[int]) -> Result:
    learner, stream = training.learner, training.stream
    return {
        "identity": folder.name,
        "training": training.identity,
        "folder": folder.relative_to(home()).as_posix(),
        "dataset": config.data.title,
        "data_fingerprint": stream.content,
        "classes": stream.class_names,
        "class_order": stream.order,
        "task_sizes": list(learner.setup.task_sizes),
        "train_images": len(stream.train),
        "test_images": images,
        "backbone": learner.setup.spec.model_dump(mode="json"),
        "device": learner.setup.device.type,
        "precision": learner.precision,
        "hardware": history[-1]["hardware"],
        "version": version("icl-ray"),
        "code": training.code,
    }


def _write_images(folder: Path, training: Training, last: Consulted | None) -> None:
    stream, catalog = training.stream, training.stream.catalog
    rows, labels = stream.test.rows, stream.test.labels
    scores = load_arrays(training.folder, len(stream.tasks) - 1)["test"]
    first, first_task_il = scores.argmax(1), within_task(scores, labels, stream.tasks).argmax(1)
    final = last.class_il.predictions if last else first
    names = np.array([*stream.class_names, None], object)  # no answer is −1, and so None
    columns = {
        "image": catalog.names[rows],
        "hash": catalog.hashes[rows],
        "task": task_of(labels, stream.tasks) + 1,
        "label": names[labels],
        "system1": names[first],
        "system1_task_il": names[first_task_il],
        "margin": margins(scores),
    }
    if last:
        columns |= {"escalated": last.class_il.hard, "system2": names[final]}
        columns["system2_task_il"] = names[last.task_il.predictions]
        changes = {"fixed": (final == labels) & (first != labels), "broken": (final != labels) & (first == labels)}
        gallery = [
            {"change": change, "png": _thumbnail(training, rows[i])}
            | {column: columns[column][i] for column in ("label", "system1", "system2")}
            for change, mask in changes.items()
            for i in np.random.default_rng(0).permutation(np.flatnonzero(mask))[:GALLERY_SIZE]
        ]
        write_json(folder / GALLERY, gallery)
    with atomic(folder / PREDICTIONS) as partial:
        pq.write_table(pa.table(columns), partial)


def _thumbnail(training: Training, row: int) -> str:
    image = training.stream.catalog.image(row)
    image.thumbnail((96, 96))
    return base64.b64encode(encode(image)).decode()


def _write_embeddings(folder: Path, training: Training, history: History) -> None:
    tasks = {"first": 0, "last": len(history) - 1}
    arrays = {
        f"{when}_{name}": array.astype(np.float16) if array.dtype == np.float32 else array
        for when, task in tasks.items()
        if history[task]["class_il"]
        for name, array in load_arrays(training.folder, task).items()
        if name not in ("test", "calibration")
    }
    if arrays:
        save_arrays(folder / EMBEDDINGS, arrays)
