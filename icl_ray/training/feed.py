"""Turning rows of a dataset into the batches that a method asked for."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from icl_ray.data.examples import Batch, Examples
from icl_ray.data.images import Catalog
from icl_ray.data.stream import Split
from icl_ray.data.transforms import Preprocessing
from icl_ray.models.features import Features
from icl_ray.progress import Progress, silent
from icl_ray.training.plan import Learner

PIXEL_CACHE_BYTES = 2**30


class Pixels:
    """Decoded images. The newest gigabyte stays in memory; the rest is read from disk again."""

    def __init__(self, catalog: Catalog, preprocessing: Preprocessing) -> None:
        self.catalog, self.preprocessing = catalog, preprocessing
        self.room = PIXEL_CACHE_BYTES // (3 * preprocessing.size**2)
        self.cache: dict[int, Tensor] = {}

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        if new := [row for row in dict.fromkeys(rows.tolist()) if row not in self.cache]:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                images = pool.map(lambda row: self.preprocessing(self.catalog.image(row)), new)
                self.cache.update(zip(new, images, strict=True))
        batch = torch.stack([self.cache[row] for row in rows.tolist()])
        while len(self.cache) > self.room:
            del self.cache[next(iter(self.cache))]
        return batch


class Feed:
    def __init__(self, learner: Learner, catalog: Catalog, progress: Progress = silent) -> None:
        setup = learner.setup
        self.device, self.progress = setup.device, progress
        self.training: dict[str, Pixels | Features] = {
            name: Pixels(catalog, setup.spec.preprocessing)
            if kind == "pixels"
            else Features(
                catalog, setup.spec, setup.pooling, learner.precision, setup.device.type, int(kind != "features")
            )
            for name, kind in learner.inputs.items()
        }
        self.scoring = {name: source for name, source in self.training.items() if learner.inputs[name] != "second view"}

    def needs(self, train: np.ndarray, scored: np.ndarray) -> list[tuple[Features, np.ndarray]]:
        """The stored features that training on some rows and scoring others will read."""
        return [
            (source, np.concatenate([train, scored]) if name in self.scoring else train)
            for name, source in self.training.items()
            if isinstance(source, Features)
        ]

    def extract(self, train: np.ndarray, scored: np.ndarray) -> int:
        return sum(features.extract(rows, self.progress) for features, rows in self.needs(train, scored))

    def examples(self, split: Split) -> Examples:
        labels = torch.from_numpy(split.labels)

        def take(positions: Tensor) -> Batch:
            rows = split.rows[positions.numpy()]
            return Batch({name: source[rows] for name, source in self.training.items()}, y=labels[positions]).to(
                self.device
            )

        return Examples(labels, take, self.progress)

    def unlabelled(self, rows: np.ndarray) -> Batch:
        return Batch({name: source[rows] for name, source in self.scoring.items()}).to(self.device)
