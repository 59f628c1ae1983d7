"""What every registered method must do."""

import numpy as np
import pytest
from helpers import plan, toy_settings

from icl_ray.job import execute
from icl_ray.methods.buffers import Buffer
from icl_ray.methods.exemplars import Exemplars
from icl_ray.methods.registry import method_paths
from icl_ray.models.features import Features
from icl_ray.progress import STEPS
from icl_ray.training import checkpoints, fit
from icl_ray.training.evaluation import load_arrays, score
from icl_ray.training.feed import Feed, Pixels
from icl_ray.training.loop import CHECKPOINT, scored_rows

FORGETFUL = {"finetune", "ewc", "si", "lwf", "agem", "lwf-mc", "pass"}  # toy pictures have no "up", which PASS needs
VARIANTS = [
    ("icl", {"preset": "paper"}),
    ("l2p", {"buffer": 18}),
    ("dualprompt", {"buffer": 18}),
    ("ranpac", {"adapter": "ssf", "epochs": 2}),
    ("icl-plus", {"adapter": "adapter", "epochs": 2}),
    ("lwf", {"head_warmup": True}),
    ("lucir", {"cwd": 0.5, "rule": "nearest-mean"}),
    ("ssre", {"adapter": "1x1-bn", "selection": "off"}),
    ("dytox", {"token_expansion": False, "independent_heads": False}),
]
CASES = [(name, {}) for name in method_paths()] + VARIANTS


def watch(job, patch):
    """Records, for each task, the rows read while it is learned and the images stored afterwards."""
    reading, seen, kind = [], [], job.training.learner.method
    for source in (Pixels, Features):
        patch.setattr(
            source, "__getitem__", lambda s, rows, get=source.__getitem__: reading.extend(rows) or get(s, rows)
        )

    def learn(method, task, learn=kind.learn):
        reading.clear()
        learn(method, task)
        stored = sum(len(part) for part in method.modules() if isinstance(part, Buffer | Exemplars))
        seen.append((set(reading), stored))

    patch.setattr(kind, "learn", learn)
    return seen


def interrupt(job, patch):
    """Stop in the middle of the second task, or at its start if it takes no steps."""
    tasks = []

    def progress(stage, done, total):
        if stage == "Tasks":
            tasks.append(done)
        second = len(tasks) >= 2 and stage == STEPS and done > total / 2
        if second or (stage == "Tasks" and done == 2 and not job.training.learner.method.offline):
            raise KeyboardInterrupt

    patch.setattr(fit, "SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        execute(job, progress=progress)


@pytest.mark.parametrize(("name", "changes"), CASES, ids=[" ".join([name, *changes]) for name, changes in CASES])
def test_contract(name, changes, base):
    settings = toy_settings(base, name, **changes)
    job = plan(settings, force=True)
    stream, learner = job.training.stream, job.training.learner
    with pytest.MonkeyPatch.context() as patch:
        seen = watch(job, patch)
        execute(job)
    result, final = job.result(), load_arrays(job.training.folder, 2)["test"]

    just_learned = [row[-1] for row in result["matrices"]["task_il"] if row]
    assert np.mean(just_learned) >= 80, "chance is 50"
    assert result["class_il"] >= (25 if name in FORGETFUL else 45), "chance is 17, and forgetting everything gives 33"

    allowed = [stream.train] if learner.method.offline else [stream.train.of(task) for task in stream.tasks]
    for (rows, stored), split in zip(seen, allowed, strict=True):
        assert rows == set(split.rows)
        assert stored <= settings.get("method.buffer", 0)

    again = plan(settings, force=True)
    with pytest.MonkeyPatch.context() as patch:
        interrupt(again, patch)
    execute(again)
    assert again.training.folder != job.training.folder
    assert again.result()["matrices"] == result["matrices"]
    assert np.array_equal(load_arrays(again.training.folder, 2)["test"], final)

    method, feed = learner.build(3), Feed(learner, stream.catalog)
    checkpoints.load(job.training.folder / CHECKPOINT, method)
    feed.extract(stream.train.rows, scored_rows(job.training))
    for size in (1, 64):
        scores = score(method, feed, [stream.test.rows], size)
        assert np.array_equal(scores.argmax(1), final.argmax(1))
        np.testing.assert_allclose(scores, final, atol=1e-3 * np.abs(final).max())


@pytest.mark.parametrize("name", ["icl", "er", "l2p", "dualprompt", "podnet", "dytox", "scommer", "aanet"])
def test_bf16_gives_other_bits_and_about_the_same_scores(name, base):
    settings = toy_settings(base, name, epochs=1, lr=1e-5) | {"data.train_per_class": 6}
    jobs = [plan(settings | {"precision": precision}) for precision in ("fp32", "bf16")]
    full, half = (execute(job) or load_arrays(job.training.folder, 0)["test"] for job in jobs)
    assert 0 < np.abs(full - half).max() < 0.1 * np.abs(full).max()
