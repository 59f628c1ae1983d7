"""From a picture to the pixels that a network expects."""

from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from icl_ray.settings import Settings


class Preprocessing(Settings):
    """Geometry is applied as an image is read. Normalisation is applied by the backbone, so pixels stay uint8."""

    size: int
    resize: int
    """The side before the centre crop to `size`."""
    squash: bool
    """Resize both sides, not just the shorter."""
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def at(self, size: int) -> Self:
        return self.model_copy(update={"size": size, "resize": round(size * self.resize / self.size)})

    def __call__(self, image: Image.Image) -> Tensor:
        shorter = min(image.size)
        width, height = (self.resize if self.squash else side * self.resize // shorter for side in image.size)
        left, top = round((width - self.size) / 2), round((height - self.size) / 2)
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        return torch.from_numpy(np.array(image.crop((left, top, left + self.size, top + self.size)))).permute(2, 0, 1)


def unit_range(pixels: Tensor) -> Tensor:
    """Pixels as floats in [0, 1]."""
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels


def second_view(image: Image.Image, seed: int) -> Image.Image:
    """A cropped, rotated and colour-jittered view that depends on the seed alone."""
    from torchvision.transforms.v2 import functional

    rng = np.random.default_rng(seed)
    width, height = (np.array(image.size) * np.sqrt(rng.uniform(0.6, 1))).tolist()
    left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
    image = image.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR).crop((left, top, left + width, top + height))
    for adjust in (functional.adjust_brightness, functional.adjust_contrast, functional.adjust_saturation):
        image = adjust(image, rng.uniform(0.6, 1.4))
    return image
