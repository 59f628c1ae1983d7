"""Toy data, and ways to run it."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import requests
import torch
from PIL import Image

from icl_ray.config import make_config, method_keys
from icl_ray.job import Planner, execute
from icl_ray.methods.registry import find_method
from icl_ray.progress import silent
from icl_ray.training.feed import Feed
from icl_ray.training.fit import Fitter
from icl_ray.training.loop import make_task, scored_rows

COLOURS = {
    "blue": (40, 40, 220),
    "cyan": (40, 220, 220),
    "green": (40, 220, 40),
    "purple": (220, 40, 220),
    "red": (220, 40, 40),
    "yellow": (220, 220, 40),
}


def picture(colour, rng, spread=12):
    pixels = np.array(colour) + rng.normal(0, spread, 3) + rng.normal(0, 12, (16, 16, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_pictures(root, colours, train, test, spread=12):
    rng = np.random.default_rng(0)
    for side, count in {"train": train, "test": test}.items():
        for name, colour in colours.items():
            (root / side / name).mkdir(parents=True)
            for index in range(count):
                picture(colour, rng, spread).save(root / side / name / f"{index:03}.png")
    return root


def plan(settings, force=False):
    return Planner()(make_config(settings), force)


def run(settings, force=False):
    """A job's result, without MLflow."""
    execute(job := plan(settings, force))
    return job.result()


_QUICK = {"epochs": 5, "batch_size": 12, "replay_batch": 12, "buffer": 18, "finetune_epochs": 2, "correction_epochs": 5}
_QUICK |= {"random_features": 64, "augment": ["flip"]}
_TUNED = {
    "icl": {"hidden": 32, "attention": 16, "class_dim": 24, "task_dim": 8, "lr": 3e-3},
    "icarl": {"lr": 0.1},
    "lwf-mc": {"lr": 0.1},
    "cvt": {"lr": 0.03, "width": 16, "replay_batch": 6, "batch_size": 8, "epochs": 6, "contrast": 0},
    "lucir": {"lambda": 1},
    "bic": {"lr": 0.03, "buffer": 30},
    "pass": {"temperature": 1, "distillation": 1, "lr": 3e-3, "epochs": 8, "prototype_weight": 1},
    "dytox": {"width": 24, "heads": 4, "depth": 1, "lr": 5e-3, "epochs": 10, "finetune_epochs": 8},
    "scommer": {"update_rate": 1, "decay": 0.5},
    "dualnet": {"epochs": 4, "lambda": 1},
    "l2p": {"lr": 0.03, "buffer": 0},
    "dualprompt": {"lr": 0.03, "buffer": 0},
    "ssre": {"lr": 5e-3, "epochs": 10, "temperature": 1, "prototype_weight": 1},
}


def toy_settings(base, name, **changes):
    """Any method, scaled down to the toy data. `changes` are its own settings."""
    own = {f"method.{key}": value for key, value in (_QUICK | _TUNED.get(name, {})).items()}
    keys, defaults = method_keys({"method.name": name}), find_method(name).defaults
    settings = base | {key: value for key, value in own.items() if key in keys} | {"method.name": name}
    if not defaults.get("backbone.frozen", True) and name != "pass":  # without replay, toy colours wreck BatchNorm
        settings |= {
            "backbone.name": "own" if defaults["backbone.name"] == "own" else "tiny-resnet",
            "backbone.size": 16,
        }
    return settings | {f"method.{key.rstrip('_')}": value for key, value in changes.items()}


class Bench:
    """A method that a test takes through the stream by hand."""

    def __init__(self, settings, folder):
        self.training, self.folder = plan(settings).training, folder
        self.feed = Feed(self.training.learner, self.training.stream.catalog)
        self.feed.extract(self.training.stream.train.rows, scored_rows(self.training))
        self.method = self.training.learner.build()

    def advance(self):
        self.method.advance()
        stream = self.training.stream
        fit = Fitter(self.method, 0, self.folder, silent)
        self.task = make_task(stream, stream.tasks[self.method.task], self.feed, fit)
        self.batch = self.task.train.take(torch.arange(12))
        return self

    def learn(self, tasks=1):
        for _ in range(tasks):
            self.advance().method.learn(self.task)
        return self


def state(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def changed(before, module):
    """The names of the tensors that are no longer bit-identical."""
    after = module.state_dict()
    return {name for name in before if name in after and not torch.equal(before[name], after[name])}


def words(settings):
    return [f"{key}={json.dumps(value) if isinstance(value, list) else value}" for key, value in settings.items()]


def start(*arguments, **options):
    command = [sys.executable, "-m", "icl_ray", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def cli(*arguments, code=0, **options):
    """The real command. Returns its standard output, parsed if it is JSON, and its standard error."""
    with start(*arguments, **options) as process:
        try:
            out, err = process.communicate(timeout=400)
        finally:
            process.terminate()
    assert process.returncode == code, err + out
    return (json.loads(out) if "--json" in arguments and out else out), err


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(url):
    with suppress(requests.ConnectionError):
        return requests.get(url).ok


def marked_processes(mark):
    """Living processes that inherited that value of TEST_MARK."""
    found = []
    for process in psutil.process_iter(["environ", "status"]):
        if (process.info["environ"] or {}).get("TEST_MARK") == mark and process.info["status"] != "zombie":
            found.append(process)
    return [process for process in found if process.pid != os.getpid()]
