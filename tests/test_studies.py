import signal

import pytest
from helpers import cli, start, wait_until, words
from mlflow import MlflowClient
from toy_plugins import notes

import icl_ray
from icl_ray.reporting.client import tracking_uri
from icl_ray.studies.search import Optuna

GRID = """
method.epochs: 1
grid:
  learner:
    - {method.name: simplecil}
    - {method.name: er, backbone.frozen: true}
  method.buffer: [6, 12, 18]
  seed: [0, 1]
exclude:
  - {method.name: ER, method.buffer: 18}
"""


@pytest.fixture
def grid_file(tmp_path):
    (tmp_path / "grid.yaml").write_text(GRID)
    return tmp_path / "grid.yaml"


def test_bundles_exclusions_and_axes_that_do_not_apply(grid_file, base, home):
    def listed(*more):
        found = icl_ray.grid(grid_file, base, *more, dry_run=True)
        return [(r["method"], r["config"].get("method.buffer"), r["config"]["seed"], r["status"]) for r in found]

    first = icl_ray.grid(grid_file, base, "seed=0", local=True)
    expected = [("simplecil", None), ("er", 6), ("er", 12)]
    assert listed() == [(*run, seed, "waiting" if seed else "finished") for run in expected for seed in (0, 1)]
    again = icl_ray.grid(grid_file, base, local=True)
    assert [result["run_id"] for result in again if result["reused"]] == [result["run_id"] for result in first]
    assert len(MlflowClient(tracking_uri()).search_runs(["1"])) == 6


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("grid.method.bufer=[1]", "did you mean 'method.buffer'"),
        ("grid.stream.tasks=[2, 9]", "cannot split 6 classes.*at .*stream.tasks=9"),
        ("grid.seed=[]", "none empty"),
        (f"grid.seed={list(range(2000))}", "12,000 combinations, and the limit is 10,000"),
    ],
    ids=["key", "split", "empty", "limit"],
)
def test_the_whole_file_is_checked_before_anything_runs(grid_file, base, home, word, message):
    with pytest.raises(icl_ray.UserError, match=message):
        icl_ray.grid(grid_file, base, word, local=True)
    assert not (home / "runs").exists()


def test_prepare_fills_the_store_and_refuses_what_cannot_fit(grid_file, base, home, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(icl_ray.UserError, match="the features need"):
        patch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1000}))
        icl_ray.prepare(grid_file, base)
    assert [icl_ray.prepare(grid_file, base, dry_run=dry) for dry in (True, False, True)] == [192 * 2 * 24 * 4] * 2 + [
        0
    ]


def test_a_sweep_chooses_on_validation_and_shares_trainings(base, home):
    toy = {"method.name": "toy_plugins:Weak", "system2.model": "toy", "system2.backend": "toy_plugins:Guesser"}
    axes = {"grid.method.noise": [0, 5], "grid.system2.k": [2, 3, 4, 5], "system2.budget": 0}
    results, _ = cli("sweep", *words(base | toy | axes), "--json")
    *trials, winner = results
    assert [(r["role"], r["config"]["eval.split"]) for r in results] == [("trial", "validation")] * 8 + [
        ("winner", "test")
    ]
    assert (
        winner["config"]["method.noise"] == 0 and winner["record"]["train_images"] > trials[0]["record"]["train_images"]
    )
    assert len(notes("trained")) == 3 * 3  # two settings of the noise, and the winner
    client = MlflowClient(tracking_uri())
    assert len({client.get_run(result["run_id"]).data.tags["mlflow.parentRunId"] for result in results}) == 1


def test_a_killed_optuna_sweep_continues(base, home, tmp_path):
    space = {
        "space.method.noise.log": [0.01, 10],
        "sweep.trials": 8,
        "sweep.seeds": [0, 1],
        "sweep.early_stopping": True,
    }
    arguments = [
        "sweep",
        *words(base | space),
        "method.name=toy_plugins:Weak",
        f"method.gate={tmp_path / 'gate'}",
        "--json",
    ]
    with start(*arguments) as process:
        wait_until(lambda: notes("waiting") or process.poll() is not None)
        process.send_signal(signal.SIGKILL)
    cut = {float(line.split()[0]) for line in notes("trained")}
    (tmp_path / "gate").touch()
    results, _ = cli(*arguments)
    trials = [result for result in results if result["role"] == "trial"]
    tried = {result["config"]["method.noise"] for result in trials}
    assert len(tried) == 8 and cut and cut <= tried
    assert {"finished"} <= {result["status"] for result in trials} <= {"finished", "stopped"}
    assert [result["config"]["seed"] for result in results if result["role"] == "winner"] == [0, 1]


def test_early_stopping_ends_a_trial_that_lags(base, home):
    """One trial at a time, since which are stopped depends on the order of their reports."""
    axes = {"method.name": "toy_plugins:Weak", "grid.method.noise": [0, 1000], "sweep.early_stopping": True}
    results, _ = cli("sweep", *words(base | axes), "--parallel", "1", "--json")
    assert [(result["config"]["method.noise"], result["status"]) for result in results] == [
        (0, "finished"),
        (1000, "stopped"),
        (0, "finished"),
    ]
    assert "1000.0 0" in notes("trained") and "1000.0 2" not in notes("trained")


def test_optunas_ranges(tmp_path):
    space = {"a": ("uniform", ["0", "1"]), "b": ("int", ["2", "5"]), "c": ("choice", ["x", "y"])}
    points = [point for _, point in Optuna(space, 20, tmp_path).trials()]
    assert {point["b"] for point in points} == {2, 3, 4, 5} and {point["c"] for point in points} == {"x", "y"}
    with pytest.raises(icl_ray.UserError, match=r"space.a must be"):
        Optuna({"a": ("log", [0, 1])}, 1, tmp_path)
