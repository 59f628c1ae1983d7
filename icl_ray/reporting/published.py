"""Published numbers, and our results beside them where the protocol is the same."""

import csv
from typing import Any

from icl_ray.files import shipped
from icl_ray.reporting.formats import Table
from icl_ray.reporting.frame import Group
from icl_ray.reporting.tables import cell

_IMAGES = {"cifar10": 60_000, "cifar100": 60_000, "imagenet-r": 30_000, "tiny-imagenet": 110_000}
_METRICS = {
    "class_il": "class_il",
    "task_il": "task_il",
    "avg": "class_il/average_incremental_accuracy_by_image",
    "last": "class_il/final_accuracy_by_image",
    "top5_avg": "top5/average_incremental_accuracy_by_image",
    "top5_last": "top5/final_accuracy_by_image",
}
_PROBLEM = ("protocol", "dataset", "tasks", "first_task")


def published() -> list[dict[str, str]]:
    with (shipped("analysis") / "published.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _problem(config: dict[str, Any]) -> tuple[str, ...] | None:
    """None for a subset or for validation data, which nobody has published."""
    dataset = config["data.title"]
    subset = any(config[f"data.{key}"] for key in ("train_per_class", "test_per_class", "classes"))
    if subset or config["eval.split"] != "test" or config["data.images"] != _IMAGES.get(dataset, config["data.images"]):
        return None
    return config["protocol"], dataset, str(config["stream.tasks"]), str(config["stream.first_task"] or "")


def _matches(row: dict[str, str], config: dict[str, Any]) -> bool:
    """`settings` lists what a run must have; a value that ends in `*` is a prefix."""
    wanted = dict(word.split("=") for word in row["settings"].split()) | {"method.name": row["method"]}
    actual = {key: "none" if config.get(key) is None else str(config[key]).lower() for key in wanted}
    return all(actual[k].startswith(v[:-1]) if v.endswith("*") else _same(actual[k], v) for k, v in wanted.items())


def _same(ours: str, theirs: str) -> bool:
    return ours.removesuffix(".0") == theirs


def beside_published(groups: list[Group]) -> Table | None:
    ours: dict[tuple[str, ...] | None, list[Group]] = {}
    for group in groups:
        ours.setdefault(_problem(group.config), []).append(group)
    rows = []
    for row in published():
        if (problem := tuple(row[key] for key in _PROBLEM)) in ours:
            start = [f"{row['dataset']}, {row['tasks']} tasks", row["label"], row["metric"], row["value"]]
            same = [group for group in ours[problem] if _matches(row, group.config)]
            rows += [[*start, cell(group, _METRICS[row["metric"]]), group.label, row["source"]] for group in same]
            if not same:
                rows.append([*start, "not run" if row["method"] else "published only", "", row["source"]])
    note = "Only runs on the whole dataset, under the same protocol, split, backbone, buffer and epochs, are set here."
    header = ["Problem", "Method", "Metric", "Published", "Ours", "Our run", "Source"]
    return Table("published", "Beside the published numbers", note, header, rows) if rows else None
