"""Timing the real command in a throw-away home."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil
from PIL import Image


@contextmanager
def empty_home():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ICL_RAY_HOME"] = folder
        yield folder


def timed(*arguments):
    """The command's seconds, its JSON, the driver's memory over time, and the most that any other process took (GB)."""
    with tempfile.TemporaryFile() as out:
        started, driver, worker = time.perf_counter(), [], 0
        process = psutil.Popen([sys.executable, "-m", "icl_ray", *arguments], stdout=out, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                driver.append(process.memory_info().rss / 1e9)
                worker = max([worker, *(child.memory_info().rss / 1e9 for child in process.children(recursive=True))])
            time.sleep(0.25)
        seconds = time.perf_counter() - started
        assert process.returncode == 0, arguments
        out.seek(0)
        return seconds, json.load(out) if "--json" in arguments else None, driver, worker


def noise_pictures(root, classes, each):
    rng = np.random.default_rng(0)
    for label in range(classes):
        (folder := root / f"c{label:04}").mkdir(parents=True)
        for index in range(each):
            Image.fromarray(rng.integers(0, 256, (16, 16, 3), dtype=np.uint8)).save(folder / f"{index}.png")
    return root
