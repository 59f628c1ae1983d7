"""The pool beside a plain generate loop: python benchmarks/pool.py POOL_IMAGES LOOP_IMAGES [data.path=...]

Both choose among an image's class and two others, on training images of CIFAR-100. Loading is not timed.
"""

import sys
import time

import numpy as np
from common import empty_home
from transformers import AutoModelForImageTextToText, AutoProcessor

from icl_ray.cluster.connection import Cluster
from icl_ray.cluster.pool import awake, pool_for
from icl_ray.cluster.pool_client import PoolClient
from icl_ray.config import make_config
from icl_ray.data.datasets import open_catalog
from icl_ray.hardware import pick_here
from icl_ray.settings import gather
from icl_ray.system2.answers import Question
from icl_ray.system2.backends import describe_model
from icl_ray.system2.prompts import question, read_answer, spoken

with empty_home():
    config, rng = make_config(gather("data.name=cifar100", *sys.argv[3:])), np.random.default_rng(1)
    catalog, model = open_catalog(config.data), describe_model(config.system2, pick_here)
    rows, looped = rng.choice(np.flatnonzero(~catalog.is_test), int(sys.argv[1])), int(sys.argv[2])
    offsets = [rng.permutation([0, *rng.choice(range(1, 100), 2, replace=False)]) for _ in rows]
    truth = np.array([np.argmin(some) for some in offsets])
    names = [
        tuple(spoken(catalog.class_names[n]) for n in (catalog.labels[r] + o) % 100)
        for r, o in zip(rows, offsets, strict=True)
    ]
    with Cluster() as cluster:
        cluster.connect()
        cluster.enter_context(awake(name := cluster.enter_context(pool_for(model))))
        started = time.perf_counter()
        scores = PoolClient(name, 600)(
            [Question(catalog.read(row), some) for row, some in zip(rows, names, strict=True)]
        )
        right, seconds = np.argmax(scores, 1) == truth, time.perf_counter() - started
    print(f"pool: {seconds / len(rows):.2f} s each; {right.sum()}/{len(rows)} first {right[:looped].sum()}/{looped}")

    processor, network = (
        AutoProcessor.from_pretrained(model.model),
        AutoModelForImageTextToText.from_pretrained(model.model, dtype="float32"),
    )
    started, picks = time.perf_counter(), []
    for row, some in zip(rows[:looped], names, strict=False):
        chat = [
            {
                "role": "user",
                "content": [{"type": "image", "image": catalog.image(row)}, {"type": "text", "text": question(some)}],
            }
        ]
        inputs = processor.apply_chat_template(
            chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        picks.append(read_answer(processor.decode(network.generate(**inputs)[0, inputs["input_ids"].shape[1] :]), some))
    print(f"loop: {(time.perf_counter() - started) / looped:.2f} s each; {(picks == truth[:looped]).sum()}/{looped}")
