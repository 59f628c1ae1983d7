"""Methods and System 2 back ends as a user's own package would hold them."""

import os
import time
import zlib
from pathlib import Path

import numpy as np
import torch
from helpers import COLOURS

from icl_ray.files import home
from icl_ray.methods.base import MethodSettings
from icl_ray.methods.simplecil import SimpleCIL
from icl_ray.system2.backends import Backend


def note(name, text):
    with (home() / name).open("a") as file:
        file.write(f"{text}\n")


def notes(name):
    return (home() / name).read_text().splitlines() if (home() / name).exists() else []


class Colourist(Backend):
    """Knows the toy classes. Files in the home can slow it down or take it away."""

    can_score = can_generate = True

    def __init__(self, model):
        super().__init__(model)
        note("loads", os.getpid())

    def score(self, images, names):
        if (home() / "broken").exists():
            raise ConnectionError("the model is away")
        time.sleep(0.3 * (home() / "slow").exists())
        for row in names:
            note("asked", ",".join(row))
        means = [np.asarray(image).mean((0, 1)) for image in images]
        return [
            [-float(np.linalg.norm(mean - COLOURS[n])) / 30 for n in row]
            for mean, row in zip(means, names, strict=True)
        ]

    def generate(self, images, prompts):
        offered = [[name for name in COLOURS if name in prompt] for prompt in prompts]
        picks = [names[np.argmax(row)] for names, row in zip(offered, self.score(images, offered), strict=True)]
        return [f"It is {pick.title()}." for pick in picks]


class Talker(Colourist):
    can_score = False


class Guesser(Backend):
    can_score = True

    def score(self, images, names):
        seeds = (
            [zlib.crc32(image.tobytes() + n.encode()) for n in row] for image, row in zip(images, names, strict=True)
        )
        return [[3 * np.random.default_rng(seed).normal() for seed in row] for row in seeds]


class WeakSettings(MethodSettings):
    noise: float = 0
    trouble: str = ""
    gate: str = ""


class Weak(SimpleCIL):
    """Class means, blurred by noise that depends on the image alone. It can also fail, die or wait."""

    Settings = WeakSettings

    def learn(self, task):
        note("trained", f"{self.settings.noise} {self.task}")
        if self.settings.trouble == "raise":
            raise RuntimeError("this one is meant to fail")
        if self.settings.trouble == "die":
            os._exit(1)
        if self.settings.trouble == "memory":
            import ray

            if ray.get_runtime_context().get_assigned_resources()["GPU"] < 0.5:
                raise torch.OutOfMemoryError("out of memory")
        if self.settings.gate and self.task == 1:
            note("waiting", os.getpid())
            while not Path(self.settings.gate).exists():
                time.sleep(0.05)
        super().learn(task)

    def scores(self, batch):
        blur = (1000 * batch.x[:, 0, : self.seen]).sin()
        return super().scores(batch) + self.settings.noise * blur
