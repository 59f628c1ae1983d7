"""Recording jobs in MLflow. Only the driver writes, and a job has one run however often it is started."""

import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow.entities import Metric, Param, RunTag

from icl_ray.files import home
from icl_ray.job import Job
from icl_ray.layout import RESULT, Result
from icl_ray.reporting.client import experiment_id, open_client, search
from icl_ray.reporting.heatmap import matrix_figure
from icl_ray.training.metrics import Matrix, summarise

_HEADLINES = ("class_il", "task_il", "system1_class_il", "system1_task_il", "parameters", "bytes_carried")


def run_name(job: Job) -> str:
    config, buffer = job.config, getattr(job.config.method, "buffer", None)
    parts = [
        config.method.name + (f" ({config.method.preset})" if config.method.preset else ""),
        config.data.title,
        f"{config.stream.tasks} tasks",
        f"buffer {buffer}" if buffer else "",
        f"+ {Path(job.model.model).name}" if job.model else "",
        f"seed {config.seed}",
    ]
    return ", ".join(filter(None, parts))


class Tracker:
    def __init__(self) -> None:
        self.client = open_client()
        self._experiments: dict[str, str] = {}

    def find_or_create(self, experiment: str, key: str, name: str, tags: dict[str, str]) -> Any:
        if experiment not in self._experiments:
            self._experiments[experiment] = experiment_id(self.client, experiment, create=True)
        with FileLock(home() / "mlflow.lock"):
            found = next(search(self.client, self._experiments[experiment], f"tags.key = '{key}'"), None)
            return found or self.client.create_run(self._experiments[experiment], None, tags | {"key": key}, name)

    def open(self, job: Job, parent: str | None = None) -> str:
        """The job's run. Until it ends, reports show it as missing."""
        config, stream = job.config, job.training.stream
        tags = {
            "method": config.method.name,
            "preset": config.method.preset or "",
            "dataset": config.data.title,
            "split": config.eval.split,
            "data_fingerprint": stream.content,
            "code": job.training.code,
            "images": str(len(stream.train) + len(stream.calibration) + len(stream.test)),
            "folder": job.folder.relative_to(home()).as_posix(),
        } | ({"mlflow.parentRunId": parent} if parent else {})
        key = f"{job.identity}-{job.training.attempt}" + (f"-{parent}" if parent else "")
        run = self.find_or_create(config.experiment, key, run_name(job), tags)
        if not run.data.params:
            params = [Param(key, as_text(value)[:6000]) for key, value in config.flat().items()]
            self.client.log_batch(run.info.run_id, params=params)
        return run.info.run_id

    def stop(self, run_id: str, status: str, error: str) -> None:
        self.client.set_tag(run_id, "error", error[:5000])
        self.client.set_terminated(run_id, status)

    def close(self, run_id: str, job: Job, result: Result) -> Result:
        result = {"run_id": run_id} | result
        with FileLock(job.folder / "lock"):
            run = self.client.get_run(run_id)
            if run.info.status != "FINISHED":
                metrics = [metric for metric in _metrics(result) if metric.key not in run.data.metrics]
                self.client.log_batch(run_id, metrics=metrics, tags=[RunTag("error", result["error"] or "")])
                with tempfile.TemporaryDirectory() as folder:
                    _write_artifacts(Path(folder), job, result)
                    self.client.log_artifacts(run_id, folder)
                self.client.set_terminated(run_id, "FAILED" if result["error"] else "FINISHED")
        return result


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _metrics(result: Result) -> list[Metric]:
    values = {name: result[name] for name in _HEADLINES}
    if result["error"]:
        del values["bytes_carried"]
    else:
        values |= {f"seconds/{stage}": value for stage, value in result["seconds"].items()}
        values |= {f"system2/{name}": value for name, value in (result["system2"] or {}).items()}
    steps: list[tuple[str, Any, int]] = []
    for name, matrix in result["matrices"].items():
        values |= {f"{name}/{key}": value for key, value in result["metrics"][name].items()}
        for task in range(1, len(matrix) + 1):
            so_far = summarise(matrix[task - 1 : task], result["record"]["test_images"])
            steps.append((f"by_task/{name}", so_far["final_accuracy"], task))
    now = int(time.time() * 1000)
    steps += [(name, value, 0) for name, value in values.items()]
    return [Metric(name, value, now, step) for name, value, step in steps if type(value) in (int, float)]


def _write_artifacts(folder: Path, job: Job, result: Result) -> None:
    shutil.copytree(job.folder, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("lock", ".*"))
    (folder / RESULT).write_text(json.dumps(result, indent=1))
    for name, matrix in result["matrices"].items():
        (folder / f"{name}.csv").write_text(_csv(matrix))
    for name, title in {"class_il": "Class-IL", "task_il": "Task-IL"}.items():
        matrix_figure(result["matrices"][name], f"{title} accuracy of System 1").savefig(folder / f"{name}.png")


def _csv(matrix: Matrix) -> str:
    lines = [["after task", *(f"task {task + 1}" for task in range(len(matrix)))]]
    for task, row in enumerate(matrix):
        lines.append([str(task + 1), *map(str, row or []), *[""] * (len(matrix) - len(row or []))])
    return "".join(",".join(line) + "\n" for line in lines)
