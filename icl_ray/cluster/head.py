"""This machine's shared Ray head: a background process for pools and detached jobs. It ends when nothing needs it."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import ray
from filelock import FileLock
from ray._private import parameter
from ray.job_submission import JobSubmissionClient

from icl_ray.cluster.connection import embedded, local_head
from icl_ray.errors import UserError
from icl_ray.files import home, write_json

IDLE_SECONDS = 60


def start_head() -> None:
    folder = home() / "ray"
    with FileLock(folder / "head.lock"):
        if local_head():
            return
        with (folder / "head.log").open("w") as log:
            command = [sys.executable, "-m", "icl_ray.cluster.head"]
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        while not local_head():
            if process.poll() is not None:
                raise UserError(f"the local Ray head did not start; see {folder / 'head.log'}")
            time.sleep(0.2)


def stop_head() -> None:
    if head := local_head():
        with suppress(psutil.Error):
            psutil.Process(head["pid"]).terminate()
        while local_head():
            time.sleep(0.1)


def exit_record(job: str) -> Path:
    """A detached job writes its exit code here as it ends, which is sooner than Ray notices."""
    return home() / "jobs" / job / "exit.json"


def other_jobs(dashboard: str) -> int:
    """Drivers and submitted jobs that are running, besides this process and the head's own."""
    ours = {str(os.getpid()), str((local_head() or {}).get("pid"))}
    listed = (job for job in JobSubmissionClient(dashboard).list_jobs() if not job.status.is_terminal())
    running = (job for job in listed if not (job.submission_id and exit_record(job.submission_id).exists()))
    return sum(not (job.driver_info and str(job.driver_info.pid) in ours) for job in running)


def _serve() -> None:
    from icl_ray.cluster.pool_client import applications

    # Jobs go through an agent whose port `ray.init` fixes, so any other Ray on this machine would block them.
    parameter.RayParams = partial(parameter.RayParams, dashboard_agent_listen_port=0)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with embedded(include_dashboard=True, dashboard_host="127.0.0.1", dashboard_port=port):
        address, dashboard = ray.get_runtime_context().gcs_address, f"http://127.0.0.1:{port}"
        record = {"pid": os.getpid(), "started": psutil.Process().create_time()}
        write_json(home() / "ray" / "head.json", record | {"address": address, "dashboard": dashboard})
        needed = time.monotonic()
        while time.monotonic() - needed < IDLE_SECONDS:
            time.sleep(5)
            if applications() or other_jobs(dashboard):
                needed = time.monotonic()


if __name__ == "__main__":
    _serve()
