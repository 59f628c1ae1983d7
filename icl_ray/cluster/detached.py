"""Commands that run as Ray Jobs, so that they outlive the terminal. Their logs and exit codes stay in the home."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray.job_submission import JobSubmissionClient

from icl_ray.cluster.connection import environment, local_head, private_token
from icl_ray.cluster.head import exit_record, start_head
from icl_ray.errors import UserError, nearest
from icl_ray.files import home, read_json, write_json

_CARRIED = ("MLFLOW_", "HF_", "PYTHONPATH", "HOME")


def submit(arguments: list[str]) -> str:
    """Run `icl-ray` with those arguments as a job, from this directory. Returns the job's name."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    folder = home() / "jobs" / name
    folder.mkdir(mode=0o700, parents=True)  # the variables may hold credentials, so Ray is told only the folder
    variables = {key: value for key, value in os.environ.items() if key.startswith(_CARRIED)}
    variables["ICL_RAY_HOME"] = str(home())
    address = os.environ.get("RAY_ADDRESS")
    order = {"arguments": arguments, "directory": str(Path.cwd()), "variables": variables, "address": address}
    write_json(folder / "order.json", order)
    if not address:
        start_head()
    with _client(address) as client:
        if client is None:
            raise UserError("cannot reach Ray Jobs; the cluster's head must run its dashboard")
        entrypoint = shlex.join([sys.executable, "-m", "icl_ray.cluster.detached", str(folder)])
        client.submit_job(
            entrypoint=entrypoint, submission_id=name, runtime_env={"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "30"}}
        )
    return name


def statuses() -> list[dict[str, Any]]:
    """Oldest first."""
    return [status(path.parent.name) for path in sorted(home().glob("jobs/*/order.json"))]


def status(name: str | None) -> dict[str, Any]:
    """Of that job, or the newest."""
    folder = _folder(name)
    order, state = read_json(folder / "order.json"), "lost"
    if not exit_record(folder.name).exists():
        with _client(order["address"]) as client:
            job = client and next((job for job in client.list_jobs() if job.submission_id == folder.name), None)
            state = job.status.value.lower() if job else state
    if (code := read_json(exit_record(folder.name))) is not None:
        state = "succeeded" if code == 0 else "stopped" if (folder / "cancelled").exists() else "failed"
    lines = log_path(name).read_text(errors="replace").splitlines() if log_path(name).exists() else []
    progress = next((line for line in reversed(lines) if line.startswith(("[", "sweep", "error"))), "")
    return {"name": folder.name, "status": state, "command": shlex.join(order["arguments"]), "progress": progress}


def log_path(name: str | None) -> Path:
    return _folder(name) / "log.txt"


def is_running(name: str | None) -> bool:
    return status(name)["status"] in ("pending", "running")


def cancel(name: str | None) -> dict[str, Any]:
    """Running the same command again resumes it."""
    folder = _folder(name)
    if is_running(name):
        (folder / "cancelled").touch()
        with _client(read_json(folder / "order.json")["address"]) as client:
            client.stop_job(folder.name)
        while is_running(name):
            time.sleep(0.5)
    return status(name)


def _folder(name: str | None) -> Path:
    names = sorted(path.parent.name for path in home().glob("jobs/*/order.json"))
    if not names:
        raise UserError("there is no detached job")
    if name and name not in names:
        raise UserError(f"there is no job {name!r}; {nearest(name, names)}")
    return home() / "jobs" / (name or names[-1])


@contextmanager
def _client(address: str | None) -> Iterator[Any]:
    """None if the cluster is gone."""
    head = None if address else local_head()
    with environment(private_token() if head else {}):
        try:
            client = JobSubmissionClient(head["dashboard"] if head else address) if head or address else None
        except (ConnectionError, ValueError, RuntimeError):
            client = None
        yield client


def _run(folder: Path) -> int:
    order = json.loads((folder / "order.json").read_bytes())
    if not order["address"]:  # Ray names the newest cluster on this machine, which may be someone else's
        del os.environ["RAY_ADDRESS"]
    signal.signal(signal.SIGTERM, lambda *_: None)  # Ray signals the whole group; stay to record the exit code
    os.environ.update(order["variables"])
    with (folder / "log.txt").open("a") as log:
        command = [sys.executable, "-u", "-m", "icl_ray", *order["arguments"]]
        code = subprocess.call(command, cwd=order["directory"], stdout=log, stderr=log)
    write_json(exit_record(folder.name), code)
    return code


if __name__ == "__main__":
    sys.exit(_run(Path(sys.argv[1])))
