"""The feature store: a frozen backbone sees each image, or each fixed view of it, once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from icl_ray.data.images import Catalog
from icl_ray.data.transforms import second_view
from icl_ray.files import content_hash
from icl_ray.hardware import DTYPES
from icl_ray.models.attachments import attach_adapters
from icl_ray.models.backbones import Backbone, BackboneSpec, Pooling
from icl_ray.models.cpu import PlainAttention, pack_linear_layers
from icl_ray.progress import Progress
from icl_ray.store import Store

VERSION = 2
"""Of the code between an image's bytes and its tokens. Raise it when they change, or old entries stay in use."""


class _Encoder:
    """A fixed network, and the store of its tokens."""

    def __init__(
        self, spec: BackboneSpec, pooling: Pooling, precision: str, device: str, label: str, **variant: int | str
    ) -> None:
        self.spec, self.pooling = spec, pooling
        self.device, self.precision = torch.device(device), precision
        self.shape = (spec.tokens(pooling), spec.width)
        self.dtype = DTYPES[precision]
        self.bytes_each = self.shape[0] * self.shape[1] * self.dtype.itemsize
        self.batch_size = 128 if self.device.type == "cuda" else 8
        description = {"pooling": pooling, "precision": precision, **variant, "version": VERSION}
        self.store = Store("features", spec.identity() | description, label)

    def _build(self) -> Backbone:
        return Backbone(self.spec, frozen=True).to(self.device)

    @cached_property
    def _backbone(self) -> Backbone:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)  # a backbone without weights is the same random one in every run
            backbone = self._build()
        pack_linear_layers(backbone.network.to(self.dtype))
        return backbone

    def _fill(
        self, row_of: Mapping[str, int], read: Callable[[int], Tensor], batches: int, tell: Callable[[int, int], None]
    ) -> int:
        """`batches` is the size of the first shard."""
        return self.store.fill(
            row_of,
            lambda keys: list(self._compute([row_of[key] for key in keys], read)),
            batches * self.batch_size,
            tell,
        )

    def _stored(self, keys: Iterable[str]) -> Tensor:
        data = bytearray().join(self.store[key] for key in keys)
        return torch.frombuffer(data, dtype=self.dtype).view(-1, *self.shape).float()

    def _compute(self, rows: Sequence[int], read: Callable[[int], Tensor]) -> Iterator[bytes]:
        size, backbone = self.batch_size, self._backbone
        with ThreadPoolExecutor() as pool, torch.no_grad():
            coming = pool.map(read, rows[:size])
            for start in range(0, len(rows), size):
                pixels = list(coming)
                coming = pool.map(read, rows[start + size : start + 2 * size])
                # Kernels are chosen by shape, so a short batch is padded to give the same bits as a full one.
                batch = torch.stack(pixels + pixels[:1] * (size - len(pixels))).to(self.device)
                with PlainAttention():
                    tokens = backbone.tokens(batch, self.pooling)[: len(pixels)].to(self.dtype).cpu()
                if not tokens.isfinite().all():
                    raise FloatingPointError(f"{self.spec.name} overflows in {self.precision}; set precision=fp32")
                yield from (image.contiguous().view(torch.uint8).numpy().tobytes() for image in tokens)


class Features(_Encoder):
    """Of a catalog's images, under the published weights. View 0 is the image itself."""

    def __init__(
        self, catalog: Catalog, spec: BackboneSpec, pooling: Pooling, precision: str, device: str, view: int = 0
    ) -> None:
        super().__init__(spec, pooling, precision, device, spec.name, view=view)
        self.catalog, self.view = catalog, view

    def extract(self, rows: np.ndarray, progress: Progress) -> int:
        """Store what is missing for those images. Returns how many went through the backbone here."""
        row_of = dict(zip(self.catalog.hashes[rows], rows, strict=True))
        stage = "Extracting features" + (" (second view)" if self.view else "")
        count = self._fill(row_of, self._pixels, 2, lambda done, total: progress(stage, done, total))
        self.__dict__.pop("_backbone", None)
        return count

    def __getitem__(self, rows: Iterable[int]) -> Tensor:
        """Stored tokens (N, T, D) as float32."""
        return self._stored(self.catalog.hashes[row] for row in rows)

    def _pixels(self, row: int) -> Tensor:
        image = self.catalog.image(row)
        if self.view:
            image = second_view(image, int(self.catalog.hashes[row], 16) + self.view)
        return self.spec.preprocessing(image)


class AdaptedFeatures(_Encoder):
    """Of pixels, under a ViT whose adapters have finished learning. Their weights are part of the store's key."""

    def __init__(self, source: Backbone, adapters: nn.Module, kind: str, pooling: Pooling, precision: str) -> None:
        self.source, self.weights, self.kind = source, adapters.state_dict(), kind
        digest = content_hash(safetensors.torch.save(self.weights))
        device, label = next(source.parameters()).device.type, f"{source.spec.name} + {kind}"
        super().__init__(source.spec, pooling, precision, device, label, adapters=digest)

    def __call__(self, pixels: Tensor) -> Tensor:
        """Tokens (N, T, D) as float32, computed where the store lacks them."""
        images = pixels.cpu().contiguous()
        keys = [content_hash(image.tobytes()) for image in images.numpy()]
        self._fill({key: row for row, key in enumerate(keys)}, images.__getitem__, 32, lambda done, total: None)
        return self._stored(keys).to(pixels.device)

    def _build(self) -> Backbone:
        backbone = super()._build()
        backbone.load_state_dict(self.source.state_dict())
        backbone.network.adapters = attach_adapters(backbone.network, self.spec.width, self.kind)
        backbone.network.adapters.load_state_dict(self.weights)
        return backbone.to(self.device).eval()
