"""The real command on the Ray that it starts by itself."""

import os
import signal
import subprocess
import sys
import uuid
from functools import partial
from pathlib import Path

import pytest
from helpers import cli, marked_processes, run, start, wait_until, words
from mlflow import MlflowClient
from toy_plugins import notes

from icl_ray.caches import prune

GUARD = """
import os, sys

def refuse(event, arguments):
    address = arguments[1] if event == "socket.connect" else arguments if event == "socket.getaddrinfo" else None
    if isinstance(address, tuple) and address[0] not in (None, "127.0.0.1", "localhost", "::1"):
        with open(os.environ["CONTACTS"], "a") as file:
            print(address[0], sys.argv[:1], file=file)
        raise OSError("outside contact")

sys.addaudithook(refuse)
"""


@pytest.fixture
def watched(tmp_path, home):
    """An environment with an empty user home, in which every Python process notes and refuses outside contact."""
    (tmp_path / "user").mkdir()
    (tmp_path / "sitecustomize.py").write_text(GUARD)
    variables = {key: value for key, value in os.environ.items() if key not in ("CI", "PYTEST_CURRENT_TEST")}
    return variables | {
        "HOME": str(tmp_path / "user"),
        "PYTHONPATH": f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}",
        "CONTACTS": str(tmp_path / "contacts"),
        "TEST_MARK": uuid.uuid4().hex,
    }


def test_a_run_on_ray_equals_a_local_one_and_contacts_nobody(small_icl, watched, home):
    settings = small_icl | {"system2.model": "toy", "system2.backend": "toy_plugins:Colourist", "system2.budget": 1}
    local = run(settings)
    prune(["all"])
    result, err = cli("run", *words(settings), "--force", "--json", env=watched)
    assert result["node"] and len(notes("loads")) == 2 and result["record"]["folder"] != local["record"]["folder"]
    assert result["matrices"] == local["matrices"]
    ours = ("Starting", "Check", "Extract", "Tasks", "Steps", "Asking")
    assert [line for line in err.splitlines() if not line.startswith(ours)] == []
    assert not Path(watched["CONTACTS"]).exists()
    assert not [path for path in Path(watched["HOME"]).iterdir() if "ray" in path.name]
    assert not marked_processes(watched["TEST_MARK"])

    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    logged = client.get_run(result["run_id"])
    assert (logged.data.metrics["class_il"], logged.data.params["method.preset"]) == (result["class_il"], "fast")
    assert [metric.step for metric in client.get_metric_history(result["run_id"], "by_task/class_il")] == [1, 2, 3]
    files = {artifact.path for artifact in client.list_artifacts(result["run_id"])}
    assert {"class_il.csv", "class_il.png", "task_il.csv", "task_il.png", "predictions.parquet"} <= files


def test_nothing_starts_ray_again_after_a_disconnect(watched):
    code = (
        "import ray; from icl_ray.cluster.connection import Cluster\n"
        "with Cluster() as cluster: cluster.connect()\n"
        "try: ray.put(1)\nexcept Exception: print('refused')"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env=watched, text=True) == "refused\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_signal_leaves_no_process_and_the_run_resumes(base, watched, tmp_path, number):
    settings = base | {"method.name": "toy_plugins:Weak", "method.noise": 0.5, "method.gate": str(tmp_path / "gate")}
    heed = partial(signal.signal, number, signal.SIG_DFL)  # a shell's background job inherits an ignored SIGINT
    with start("run", *words(settings), env=watched, preexec_fn=heed) as process:
        wait_until(lambda: notes("waiting") or process.poll() is not None)
        process.send_signal(number)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 128 + number and "Traceback" not in err and "***" not in err
    assert not marked_processes(watched["TEST_MARK"])
    (tmp_path / "gate").touch()
    resumed = run(settings)
    assert notes("trained") == ["0.5 0", "0.5 1", "0.5 1", "0.5 2"]
    assert resumed["matrices"] == run(settings, force=True)["matrices"]
