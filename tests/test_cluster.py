"""Grids on a local cluster of three nodes with logical GPUs, logging to a real MLflow server."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import answers, cli, free_port, plan, run, start, toy_settings, wait_until, words
from toy_plugins import notes

import icl_ray
from icl_ray.cluster.connection import Cluster, beside_driver, environment, private_token
from icl_ray.files import home
from icl_ray.training.evaluation import load_arrays

TOY = {
    "system2.model": "toy",
    "system2.backend": "toy_plugins:Colourist",
    "system2.precision": "fp32",
    "system2.device": "cpu",
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    from ray import cluster_utils  # after icl_ray.cluster, which keeps Ray on loopback

    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")  # with it, the head queries no cloud metadata
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ICL_RAY_HOME", str(folder / "home"))
        quiet = {"RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}", "MLFLOW_DISABLE_TELEMETRY": "true"}
        for name, value in (private_token() | quiet | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}).items():
            patch.setenv(name, value)
        command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
        server = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        size = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 80 * 2**20}
        with environment({"HOME": str(folder)}):
            nodes = cluster_utils.Cluster(initialize_head=True, head_node_args=size | {"include_dashboard": False})
            nodes.add = lambda: nodes.add_node(**size)
            nodes.add(), nodes.add()
        try:
            wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"))
            patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
            patch.setenv("RAY_ADDRESS", nodes.address)
            yield nodes
        finally:
            nodes.shutdown()
            for process in [*server.children(recursive=True), server]:
                with suppress(psutil.Error):
                    process.kill()


def test_a_grid_survives_a_killed_node_and_a_killed_driver(cluster, base, tmp_path):
    """The pool starts at zero replicas and needs one of the three GPUs; there are more runs than slots."""
    icl_ray.serve_up(TOY, {"pool.gpu": 1, "pool.min_replicas": 0})
    gate, noises = tmp_path / "gate", [0.2, 0.4, 0.6, 0.8]
    settings = base | TOY | {"method.name": "toy_plugins:Weak", "method.gate": str(gate), "resources.gpu": 1}
    arguments = ["grid", *words(settings | {"experiment": "hardy", "grid.method.noise": noises}), "--json"]
    with start(*arguments) as driver:
        try:
            wait_until(lambda: len(notes("waiting")) == 2 or driver.poll() is not None)
            raylets = {parent.pid for pid in notes("waiting") for parent in psutil.Process(int(pid)).parents()}
            hosts = [
                node for node in cluster.list_all_nodes() if node.all_processes["raylet"][0].process.pid in raylets
            ]
            assert len(hosts) == 2
            cluster.remove_node(next(node for node in hosts if node is not cluster.head_node))
            cluster.add()
            wait_until(lambda: len(notes("waiting")) == 3)
        finally:
            driver.kill()
    wait_until(lambda: not any(psutil.pid_exists(int(pid)) for pid in notes("waiting")))
    gate.touch()
    results, _ = cli(*arguments)
    assert len(notes("loads")) == 1 and [line[-1] for line in notes("trained")].count("0") == 4
    assert icl_ray.runs("hardy")["status"].tolist() == ["finished"] * 4
    assert icl_ray.load(results[0]["run_id"]).result["matrices"] == results[0]["matrices"]
    for noise, result in zip(noises, results, strict=True):
        assert result["matrices"] == run(settings | {"method.noise": noise}, force=True)["matrices"]
    assert len(icl_ray.serve_down()) == 1


def test_failures_are_listed_and_stop_nothing(cluster, base):
    settings = base | {"method.name": "toy_plugins:Weak", "resources.gpu": 0.25}
    raised, memory, fine = icl_ray.grid(settings, {"grid.method.trouble": ["raise", "memory", ""]}, parallel=1)
    assert (raised["status"], raised["error"]) == ("failed", "RuntimeError: this one is meant to fail")
    assert memory["status"] == fine["status"] == "finished"


def test_two_workers_equal_one(cluster, base, small_icl):
    er = toy_settings(base, "er", epochs=1, lr=0.01, cwd=0.5) | {"backbone.name": base["backbone.name"]}
    cases = [small_icl, er]
    icl_ray.grid({"grid": {"case": cases}, "workers": 2})
    for settings in cases:
        one, two = run(settings), plan(settings | {"workers": 2})
        assert (two.result()["matrix"], two.result()["bytes_carried"]) == (one["matrix"], one["bytes_carried"])
        scores = [load_arrays(job.training.folder, 2)["test"] for job in (plan(settings), two)]
        np.testing.assert_allclose(*scores, atol=2e-3)


def test_helpers_stay_on_the_drivers_node(cluster):
    import ray

    class Helper:
        def node(self):
            return ray.get_runtime_context().get_node_id()

    with Cluster() as attached:
        attached.connect()
        helpers = [ray.remote(Helper).options(**beside_driver()).remote() for _ in range(5)]
        assert set(ray.get([helper.node.remote() for helper in helpers])) == {Helper().node()}


def test_what_can_never_fit_is_reported(cluster, small_icl):
    with pytest.raises(icl_ray.UserError, match=r"cannot hold 1 worker.s. of 64 CPUs"):
        icl_ray.run(small_icl | {"resources.cpu": 64, "seed": 5})


@pytest.mark.skipif(not Path("/proc/self").is_dir(), reason="needs a path that differs between processes")
def test_a_path_that_workers_cannot_see_is_caught(cluster):
    with Cluster() as attached, pytest.raises(icl_ray.UserError, match="cannot see /proc/self/task"):
        attached.check_paths({home(), Path(f"/proc/self/task/{os.getpid()}")})
