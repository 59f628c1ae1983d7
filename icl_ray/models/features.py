"""The feature store: a frozen backbone sees each image, or each fixed view of it, once."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from icl_ray.data.images import Catalog
from icl_ray.data.transforms import second_view
from icl_ray.hardware import DTYPES
from icl_ray.models.backbones import Backbone, BackboneSpec, Pooling
from icl_ray.models.cpu import PlainAttention, pack_linear_layers
from icl_ray.progress import Progress
from icl_ray.store import Store

VERSION = 2
"""Of the code between an image's bytes and its tokens. Raise it when they change, or old entries stay in use."""


class Features:
    def __init__(
        self, catalog: Catalog, spec: BackboneSpec, pooling: Pooling, precision: str, device: str, view: int = 0
    ) -> None:
        """View 0 is the image itself."""
        self.catalog, self.spec, self.pooling, self.view = catalog, spec, pooling, view
        self.device, self.precision = torch.device(device), precision
        self.shape = (spec.tokens(pooling), spec.width)
        self.dtype = DTYPES[precision]
        self.bytes_each = self.shape[0] * self.shape[1] * self.dtype.itemsize
        description = {"pooling": pooling, "precision": precision, "view": view, "version": VERSION}
        self.store = Store("features", spec.identity() | description, spec.name)

    def extract(self, rows: np.ndarray, progress: Progress) -> int:
        """Store what is missing for those images. Returns how many went through the backbone here."""
        row_of = dict(zip(self.catalog.hashes[rows], rows, strict=True))
        stage = "Extracting features" + (" (second view)" if self.view else "")
        count = self.store.fill(
            row_of,
            lambda keys: list(self._compute([row_of[key] for key in keys])),
            first_shard=2 * self._batch_size,
            progress=lambda done, total: progress(stage, done, total),
        )
        self.__dict__.pop("_backbone", None)
        return count

    def __getitem__(self, rows: Iterable[int]) -> Tensor:
        """Stored tokens (N, T, D) as float32."""
        data = bytearray().join(self.store[self.catalog.hashes[row]] for row in rows)
        return torch.frombuffer(data, dtype=self.dtype).view(-1, *self.shape).float()

    @property
    def _batch_size(self) -> int:
        return 128 if self.device.type == "cuda" else 8

    @cached_property
    def _backbone(self) -> Backbone:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)  # a frozen backbone without weights is the same random one in every run
            backbone = Backbone(self.spec, frozen=True).to(self.device)
        pack_linear_layers(backbone.network.to(self.dtype))
        return backbone

    def _pixels(self, row: int) -> Tensor:
        image = self.catalog.image(row)
        if self.view:
            image = second_view(image, int(self.catalog.hashes[row], 16) + self.view)
        return self.spec.preprocessing(image)

    def _compute(self, rows: Sequence[int]) -> Iterator[bytes]:
        size, backbone = self._batch_size, self._backbone
        with ThreadPoolExecutor() as pool, torch.no_grad():
            coming = pool.map(self._pixels, rows[:size])
            for start in range(0, len(rows), size):
                pixels = list(coming)
                coming = pool.map(self._pixels, rows[start + size : start + 2 * size])
                # Kernels are chosen by shape, so a short batch is padded to give the same bits as a full one.
                batch = torch.stack(pixels + pixels[:1] * (size - len(pixels))).to(self.device)
                with PlainAttention():
                    tokens = backbone.tokens(batch, self.pooling)[: len(pixels)].to(self.dtype).cpu()
                if not tokens.isfinite().all():
                    raise FloatingPointError(f"{self.spec.name} overflows in {self.precision}; set precision=fp32")
                yield from (image.contiguous().view(torch.uint8).numpy().tobytes() for image in tokens)
