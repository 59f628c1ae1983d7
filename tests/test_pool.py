"""The shared pool and detached jobs, on the head that outlives commands."""

import base64
import os
import signal
import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
import requests
from helpers import cli, free_port, marked_processes, plan, wait_until, words
from toy_plugins import notes

from icl_ray.cluster import detached
from icl_ray.cluster.connection import Cluster, environment, local_head, private_token
from icl_ray.cluster.head import other_jobs
from icl_ray.cluster.pool import pool_for
from icl_ray.cluster.pool_client import PoolClient
from icl_ray.cluster.service import serve_down, serve_status, serve_up
from icl_ray.files import home
from icl_ray.progress import silent
from icl_ray.system2.answers import InProcess, Oracle, Question

TOY = {
    "system2.model": "toy",
    "system2.backend": "toy_plugins:Colourist",
    "system2.precision": "fp32",
    "system2.device": "cpu",
}


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, socket.socket() as taken:
        with suppress(OSError):  # as another Ray on this machine would, hold the job agent's usual port
            taken.bind(("127.0.0.1", 52365))
            taken.listen()
        patch.setenv("ICL_RAY_HOME", str(tmp_path_factory.mktemp("pool")))
        patch.setenv("TEST_MARK", mark := uuid.uuid4().hex)
        try:
            [status], _ = cli(
                "serve", "up", "cpu", *words(TOY), f"pool.http_port={free_port()}", "pool.queue=32", "--json"
            )
            yield status
        finally:
            serve_down()
        assert local_head() is None and serve_status() == []
        psutil.wait_procs(marked_processes(mark), timeout=10)
        assert [process.cmdline() for process in marked_processes(mark)] == []


def test_starting_it_again_restarts_nothing(pool):
    loads = notes("loads")
    assert serve_up(TOY) == [pool] and pool["replicas"] == 1 and notes("loads") == loads


def test_http_checks_its_input(pool, pictures):
    image = base64.b64encode((pictures / "test/red/000.png").read_bytes()).decode()
    assert pool["url"].startswith("http://127.0.0.1:")
    assert requests.post(pool["url"], json={"image": image, "prompt": "red or blue?"}).json()["text"] == "It is Red."
    for body in ({"image": image}, {"image": "AAAA", "names": ["red"]}, {"image": image, "names": [" "]}, []):
        assert requests.post(pool["url"], json=body).status_code == 400
    assert requests.post(pool["url"], data=b"x" * (8 * 2**20 + 1)).status_code == 413


def test_eight_evaluators_survive_a_killed_replica(pool, base):
    job = plan(base | TOY)
    catalog, names = job.training.stream.catalog, ("red", "blue", "cyan")
    loads, asked = len(notes("loads")), len(notes("asked"))
    (home() / "slow").touch()

    def kill_midway():
        wait_until(lambda: len(notes("asked")) > asked + 20)
        os.kill(int(notes("loads")[-1]), signal.SIGKILL)  # the replica that this module's pool started

    with Cluster() as cluster, ThreadPoolExecutor(8) as evaluators:
        cluster.connect()
        assert cluster.enter_context(pool_for(job.model)) == pool["name"]
        oracles = [Oracle(job.model, PoolClient(pool["name"], 120), catalog, silent) for _ in range(8)]
        threading.Thread(target=kill_midway).start()
        answers = list(evaluators.map(lambda oracle: oracle.score(range(120), [names] * 120), oracles))
        other = plan(base | TOY | {"system2.backend": "toy_plugins:Guesser"}).model
        with pool_for(other) as name:
            assert name != pool["name"]
        with pytest.raises(TimeoutError):
            PoolClient("system2-absent", 0.5)([Question(b"", names)])
    (home() / "slow").unlink()
    assert len(notes("loads")) == loads + 1 and sum(oracle.computed for oracle in oracles) == 120 * 3
    assert answers == [InProcess(job.model)([Question(catalog.read(row), names) for row in range(120)])] * 8


def test_a_detached_grid_attaches_can_be_followed_and_cancelled(pool, base, tmp_path):
    settings = (
        base | TOY | {"method.name": "toy_plugins:Weak", "system2.budget": 1, "grid.method.gate": ["/", "/never"]}
    )
    loads, asked = notes("loads"), notes("asked")
    job, _ = cli("grid", *words(settings), "--parallel", 1, "--detach", "--json")
    wait_until(lambda: len(notes("waiting")) == 2 or not detached.is_running(job["name"]))
    wait_until(lambda: detached.status(job["name"])["progress"].startswith("[1/2]"), 20)
    assert detached.statuses()[0]["status"] == "running" and notes("loads") == loads and notes("asked") != asked
    with environment(private_token()):
        assert other_jobs(local_head()["dashboard"]) == 1
        assert detached.cancel(None)["status"] == "stopped"
        assert other_jobs(local_head()["dashboard"]) == 0  # at once, or `serve down` would leave the head running
    assert "[1/2]" in cli("logs", "--follow")[0]
    assert wait_until(lambda: not psutil.pid_exists(int(notes("waiting")[-1])), 30)
