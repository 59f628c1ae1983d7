"""Progress reports, and how they cross from a worker to the terminal."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from icl_ray.files import read_json, write_json

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the work done and the work in all."""

Watcher = Callable[[int], Progress]
"""Gives the progress of the job at an index."""

STEPS, READING, SCORING = DETAILS = ("Steps of this task", "Reading this task's images", "Scoring")
"""The stages inside a task."""


def silent(stage: str, done: int, total: int) -> None:
    """Report nothing."""


class ProgressFile:
    """Progress through a small file in the shared home: the worker calls it, the driver relays it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stages: dict[str, tuple[int, int]] = {}
        self._written = 0.0
        self._lock = threading.Lock()

    def __call__(self, stage: str, done: int, total: int) -> None:
        with self._lock:
            self._stages[stage] = (done, total)
            if done == total or time.monotonic() - self._written > 0.5:
                write_json(self.path, self._stages)
                self._written = time.monotonic()

    def relay(self, progress: Progress) -> None:
        for stage, (done, total) in (read_json(self.path) or {}).items():
            progress(stage, done, total)
