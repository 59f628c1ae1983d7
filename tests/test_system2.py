import numpy as np
import pytest
from helpers import COLOURS, plan, run, wait_until, write_pictures
from toy_plugins import notes

import icl_ray
from icl_ray.job import execute
from icl_ray.system2 import deciding
from icl_ray.system2.answers import InProcess
from icl_ray.system2.prompts import NO_ANSWER, read_answer
from icl_ray.system2.routing import below_batch, threshold_for, weight_for


@pytest.fixture(scope="module")
def weak(base, tmp_path_factory):
    """A System 1 that errs, on enough images to calibrate with."""
    folder = write_pictures(tmp_path_factory.mktemp("many") / "colours", COLOURS, train=250, test=50)
    toy = {"system2.model": "toy", "system2.backend": "toy_plugins:Colourist"}
    return base | toy | {"data.path": str(folder), "method.name": "toy_plugins:Weak", "method.noise": 0.6}


@pytest.mark.parametrize(
    ("answer", "index"),
    [
        ("A Tank.", 0),
        ("a tanker", NO_ANSWER),
        ("pickup_truck", 2),
        ("a truck", 1),
        ("tank or truck", NO_ANSWER),
        ("c++!", 3),
    ],
)
def test_reading_an_answer(answer, index):
    assert read_answer(answer, ["tank", "truck", "pickup truck", "c++"]) == index


def test_the_papers_z_score_is_within_one_tasks_batch():
    top = np.array([[0.9], [0.8], [0.1], [0.1], [0.2], [0.21], [0.01]])
    assert np.flatnonzero(below_batch(top, np.array([0, 0, 0, 0, 1, 1, 1]), 3, -0.842)).tolist() == [2, 6]


def test_the_threshold_keeps_the_budget():
    rng = np.random.default_rng(0)
    assert np.mean([threshold_for(rng.random(99), 0.2) for _ in range(500)]) == pytest.approx(0.2, abs=0.01)
    assert threshold_for(rng.random(99), 0) == 0 and threshold_for(rng.random(99), 1) > 1


def test_the_weight_is_recovered_and_noise_gets_none():
    rng = np.random.default_rng(0)

    def fitted(count, weight):
        first, evidence = rng.normal(size=(2, count, 3))
        return weight_for(
            first,
            evidence,
            np.eye(3, dtype=bool)[(2 * (first + weight * evidence) + rng.gumbel(size=(count, 3))).argmax(1)],
        )

    assert fitted(3000, 0.5) == pytest.approx(0.5, abs=0.06)
    assert sum(fitted(100, 0) > 0 for _ in range(100)) <= 3


@pytest.mark.parametrize(
    "changes",
    [{}, {"system2.backend": "toy_plugins:Talker"}, {"system2.rule": "paper"}, {"system2.calibration": 0}],
    ids=["fuse", "generate-only", "paper", "fixed"],
)
def test_a_good_system_2_helps(weak, changes):
    result = run(weak | changes)
    facts = result["system2"]
    assert result["system1_class_il"] < result["class_il"] <= facts["ceiling"]
    assert result["class_il"] - result["system1_class_il"] == pytest.approx((facts["fixed"] - facts["broken"]) / 3)
    assert result["matrices"]["system2_class_il"][:2] == [None, None]
    assert 10 < facts["escalated"] < (30 if facts["calibration_images"] else 60)
    assert result["task_il"] >= result["system1_task_il"]
    assert facts["depends_on_batch"] == (facts["rule"] == "paper")


def test_a_random_system_2_does_no_harm(weak):
    result = run(weak | {"system2.backend": "toy_plugins:Guesser"})
    assert result["system2"]["escalated"] > 5 and result["class_il"] == result["system1_class_il"]


def test_system_2_alone_after_every_task(weak):
    result = run(weak | {"system2.rule": "alone", "system2.when": "every", "data.test_per_class": 5})
    assert result["matrices"]["system2_class_il"] == [[100], [100] * 2, [100] * 3]
    assert [result["system2"][f"{name}_rate"] for name in ("accuracy", "error", "no_answer")] == [100, 0, 0]


def test_changing_k_or_the_budget_asks_only_what_is_new(weak, home):
    first, trained = run(weak)["system2"], notes("trained")
    assert first["store_hits"] == 0 and run(weak | {"system2.k": 5})["system2"]["store_hits"] == first["questions"]
    wider = run(weak | {"system2.budget": 0.3})["system2"]
    assert wider["questions"] > wider["store_hits"] == first["questions"]
    assert sum(len(line.split(",")) for line in notes("asked")) == wider["questions"]
    assert notes("trained") == trained and len(notes("loads")) == 2


def test_one_reading_of_an_image_serves_class_il_and_task_il(weak, home, monkeypatch):
    monkeypatch.setattr(deciding, "NAMES_SCORED", 2)
    run(weak | {"system2.k": 2, "system2.budget": 1, "system2.calibration": 0})
    widths = [len(line.split(",")) for line in notes("asked")]
    assert len(widths) == 300 and max(widths) > 2


def test_training_goes_on_while_answers_are_pending(weak, home):
    job = plan(weak | {"system2.when": "every", "data.train_per_class": 50})
    model = InProcess(job.model)

    def only_after_training(questions):
        wait_until(job.trained, seconds=30)
        return model(questions)

    execute(job, only_after_training)
    assert job.result()["status"] == "finished" and all(job.result()["matrices"]["system2_class_il"])


def test_a_run_without_answers_is_incomplete_and_can_be_finished(weak, home):
    home.mkdir()
    (home / "broken").touch()
    settings = weak | {"data.train_per_class": 50}
    with pytest.raises(icl_ray.IncompleteRun, match="the model is away") as failure:
        icl_ray.run(settings, local=True)
    partial = failure.value.result
    assert partial["class_il"] is None and "system2_class_il" not in partial["matrices"]
    assert icl_ray.runs("icl-ray")["status"].tolist() == ["incomplete"]
    (home / "broken").unlink()
    result = icl_ray.run(settings, local=True)
    assert (result["run_id"], result["matrix"]) == (partial["run_id"], partial["matrix"]) and len(notes("trained")) == 3
    assert icl_ray.runs("icl-ray")[["status", "class_il"]].values.tolist() == [["finished", result["class_il"]]]


def test_predict_agrees_with_the_recorded_predictions(weak):
    run = icl_ray.load(icl_ray.run(weak, local=True)["run_id"])
    recorded = run.predictions()
    answers = run.predict([f"{weak['data.path']}/{name}" for name in recorded["image"]], system2=True)
    assert (recorded["system1"] != recorded["system2"]).any()
    for ours, theirs in {"system1": "system1", "prediction": "system2", "escalated": "escalated"}.items():
        assert [answer[ours] for answer in answers] == recorded[theirs].tolist()
