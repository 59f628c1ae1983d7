"""A dataset's images, read from disk one at a time."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from icl_ray.errors import UserError

MAX_PIXELS = 64_000_000


@dataclass(frozen=True)
class Catalog:
    """Every image of a dataset. The arrays have one entry an image."""

    class_names: list[str]
    labels: np.ndarray
    is_test: np.ndarray
    hashes: np.ndarray
    """Of the encoded bytes: the image's key in the stores."""
    names: np.ndarray
    """The file's path inside the dataset, or the split and row."""
    read: Callable[[int], bytes]

    def image(self, index: int) -> Image.Image:
        return decode(self.read(index), self.names[index])


def decode(data: bytes, name: str) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, transparency over white."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image: Image.Image = Image.open(io.BytesIO(data))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError:
        raise UserError(f"{name} is over the limit of {MAX_PIXELS:,} pixels an image") from None
    except (OSError, SyntaxError, ValueError):
        raise UserError(f"{name} is not a readable image") from None
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def encode(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def hold_out_test(labels: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Mark a fixed fifth of each class as test images. Copies of one file stay on one side."""
    chosen: list[str] = []
    for label, rows in enumerate(rows_by_class(labels)):
        distinct = list(dict.fromkeys(hashes[rows]))
        order = np.random.default_rng([20, label]).permutation(len(distinct))
        chosen += [distinct[i] for i in order[: max(1, round(len(distinct) / 5))]]
    test = set(chosen)
    return np.array([key in test for key in hashes], bool)


def rows_by_class(labels: np.ndarray, classes: int = 0) -> list[np.ndarray]:
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels, minlength=classes))[:-1])
