"""An experiment's runs, read from MLflow and gathered over seeds."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from mlflow import MlflowClient

from icl_ray.layout import Result
from icl_ray.reporting.artifacts import Artifacts
from icl_ray.reporting.client import experiment_id, open_client, search
from icl_ray.reporting.labels import REPLICATES, comparable, distinguish

PROBLEM = ("data.", "stream.", "eval.split", "protocol")
"""Settings of the problem, not of the method that meets it."""

_INCIDENTAL = ("experiment", "resources.", "data.path", "data.name", "data.label_column", "system2.timeout")
_STATES = {"FINISHED": "finished", "FAILED": "failed"}


@dataclass(frozen=True)
class Entry:
    run_id: str
    status: str
    """`finished`, `failed`, `incomplete` (System 2 did not answer) or `missing`."""
    error: str
    config: dict[str, Any]
    """With what identifies the data and the code as `data.title`, `data.images`, `data.fingerprint` and `code`."""
    metrics: dict[str, float]


@dataclass
class Group:
    """Runs that differ in their seeds alone."""

    client: MlflowClient
    entries: list[Entry]
    label: str = ""

    @property
    def config(self) -> dict[str, Any]:
        return self.entries[0].config

    @cached_property
    def finished(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.status == "finished"]

    @cached_property
    def results(self) -> list[Result]:
        return [Artifacts(self.client, entry.run_id).result() for entry in self.finished]

    @property
    def artifacts(self) -> Artifacts:
        """Of the first finished run."""
        return Artifacts(self.client, self.finished[0].run_id)

    def values(self, metric: str) -> list[float]:
        return [entry.metrics[metric] for entry in self.finished if metric in entry.metrics]

    def key(self, without: Sequence[str] = ()) -> str:
        return settings_key(self.config, (*REPLICATES, *without))

    @property
    def problem(self) -> str:
        return settings_key({key: value for key, value in self.config.items() if key.startswith(PROBLEM)}, REPLICATES)


def settings_key(config: dict[str, Any], without: Sequence[str] = ()) -> str:
    return repr([item for item in config.items() if item[0] not in without])


def runs(experiment: str) -> pd.DataFrame:
    """One row a run, with its status, settings and metrics. Of runs with the same settings and seed, the newest."""
    entries = _entries(open_client(), experiment)
    return pd.DataFrame(
        [{"run_id": e.run_id, "status": e.status, "error": e.error} | e.config | e.metrics for e in entries]
    )


def read_groups(experiment: str) -> list[Group]:
    client = open_client()
    groups: dict[str, Group] = {}
    for entry in _entries(client, experiment):
        groups.setdefault(settings_key(entry.config, REPLICATES), Group(client, [])).entries.append(entry)
    found = list(groups.values())
    problem = {key for group in found for key in group.config if key.startswith(PROBLEM)}
    for group, label in zip(found, distinguish([group.config for group in found], list(problem)), strict=True):
        group.label = label
    return found


def _entries(client: MlflowClient, experiment: str) -> list[Entry]:
    newest: dict[str, Entry] = {}
    for run in search(client, experiment_id(client, experiment)):
        tags, metrics = run.data.tags, run.data.metrics
        if "data_fingerprint" not in tags or not run.data.params:  # a sweep's parent, or not ours
            continue
        config = {key: _value(text) for key, text in sorted(run.data.params.items()) if not key.startswith(_INCIDENTAL)}
        config = comparable(config) | {"data.title": tags["dataset"], "data.images": int(tags["images"])}
        config["data.fingerprint"] = tags["data_fingerprint"][:8]
        status = _STATES.get(run.info.status, "missing")
        status = "incomplete" if status == "failed" and metrics else status
        key = settings_key(config)
        if status == "finished" or key not in newest or newest[key].status != "finished":
            newest[key] = Entry(
                run.info.run_id, status, tags.get("error", ""), config | {"code": tags["code"][:8]}, metrics
            )
    return list(newest.values())


def _value(text: str) -> Any:
    if text[:1] in "0123456789-[" or text in ("null", "true", "false"):
        try:
            return json.loads(text)
        except ValueError:
            pass
    return text
