"""ICL on all of CIFAR-100 with features stored: python benchmarks/stored.py [--grid] [data.path=...]

The store is filled with random tokens of ViT-B's shape, so this measures time and memory, and no accuracy.
"""

import sys

import numpy as np
from common import empty_home, timed

from icl_ray.config import make_config
from icl_ray.job import Planner
from icl_ray.settings import gather
from icl_ray.training.feed import Feed

words = ["data.name=cifar100", "system2.model=none", "precision=fp32", *(word for word in sys.argv if "=" in word)]
with empty_home():
    training, rng = Planner()(make_config(gather(*words))).training, np.random.default_rng(0)
    features = Feed(training.learner, training.stream.catalog).training["x"]
    features.store.fill(
        training.stream.catalog.hashes,
        lambda keys: [rng.standard_normal(features.shape, np.float32).tobytes() for _ in keys],
        4096,
        lambda *_: None,
    )
    seconds, result, driver, worker = timed("run", *words, "--json")
    print(f"{seconds:.0f} s, driver {max(driver):.2f} GB, worker {worker:.2f} GB", result["seconds"])
    if "--grid" in sys.argv:
        axes = ["grid.method.lambda=[0.001,0.003,0.03,0.1]", "grid.method.delta=[0.01,0.1,0.3,1]"]
        seconds, results, _, _ = timed("sweep", *words, *axes, "--json")
        work = sum(sum(result["seconds"].values()) for result in results if result["role"] == "trial")
        print(f"4x4 sweep and its winner: {seconds:.0f} s; trials worked {work:.0f} s; winner {results[-1]['seconds']}")
