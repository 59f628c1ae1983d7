"""Augmentation of whole batches on their device. Each image gets its own draw, from the CPU's generator."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from icl_ray.data.transforms import unit_range

Step = Literal["crop", "resized-crop", "flip", "brightness", "jitter", "greyscale", "randaugment", "cutout"]


def augment(x: Tensor, steps: Sequence[Step]) -> Tensor:
    """Pixels through the steps, as uint8 or as floats in [0, 1]. Stored tokens pass unchanged."""
    for step in steps if x.ndim == 4 else ():
        x = _STEPS[step](x)
    return x


def _uniform(x: Tensor, low: float = 0, high: float = 1) -> Tensor:
    return torch.empty(len(x), 1, 1, 1).uniform_(low, high).to(x.device, non_blocking=True)


def sometimes(x: Tensor, chance: float, change: Callable[[Tensor], Tensor]) -> Tensor:
    return torch.where(_uniform(x) < chance, change(x), x)


def crop(x: Tensor) -> Tensor:
    """Pad by an eighth of the side with black, and crop back."""
    count, _, height, width = x.shape
    pad = height // 8
    top, left = torch.randint(2 * pad + 1, (2, count)).to(x.device, non_blocking=True)
    windows = F.pad(x, (pad,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    return windows[torch.arange(count, device=x.device), :, top, left]


def resized_crop(x: Tensor, least_area: float = 0.08) -> Tensor:
    area, ratio = _uniform(x, least_area, 1), _uniform(x, -0.288, 0.288).exp()  # aspect ratios from 3/4 to 4/3
    width, height = (area * ratio).sqrt().clamp(max=1), (area / ratio).sqrt().clamp(max=1)
    left, top, zero = (1 - width) * _uniform(x, -1, 1), (1 - height) * _uniform(x, -1, 1), torch.zeros_like(area)
    grid = F.affine_grid(torch.cat([width, zero, left, zero, height, top], 1).view(-1, 2, 3), list(x.shape), False)
    return F.grid_sample(unit_range(x), grid, padding_mode="border", align_corners=False)


def flip(x: Tensor) -> Tensor:
    return sometimes(x, 0.5, lambda x: x.flip(3))


def brightness(x: Tensor, strength: float = 63 / 255) -> Tensor:
    return (unit_range(x) * _uniform(x, 1 - strength, 1 + strength)).clamp(0, 1)


def _grey(x: Tensor) -> Tensor:
    return 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]


def jitter(x: Tensor, saturation: float = 0.4) -> Tensor:
    """Four times in five: brightness and contrast by 0.4, saturation, and hue by a tenth of a turn about grey."""

    def change(x: Tensor) -> Tensor:
        x = brightness(x, 0.4)
        x = torch.lerp(_grey(x).mean((2, 3), keepdim=True), x, _uniform(x, 0.6, 1.4)).clamp(0, 1)
        x = torch.lerp(_grey(x), x, _uniform(x, 1 - saturation, 1 + saturation))
        angle, mean = _uniform(x, -0.1, 0.1) * 2 * torch.pi, x.mean(1, keepdim=True)
        return (mean + (x - mean) * angle.cos() + (x.roll(1, 1) - x.roll(2, 1)) * angle.sin() / 3**0.5).clamp(0, 1)

    return sometimes(unit_range(x), 0.8, change)


def greyscale(x: Tensor) -> Tensor:
    return sometimes(unit_range(x), 0.2, _grey)


def blur(x: Tensor) -> Tensor:
    """A 3x3 Gaussian with σ from 0.1 to 2."""
    side = (-0.5 / _uniform(x, 0.1, 2) ** 2).exp()
    x = F.pad(unit_range(x), (1,) * 4, "reflect")
    x = x[..., 1:-1] + side * (x[..., :-2] + x[..., 2:])
    return (x[:, :, 1:-1] + side * (x[:, :, :-2] + x[:, :, 2:])) / (1 + 2 * side) ** 2


def randaugment(x: Tensor) -> Tensor:
    """torchvision's two operations at magnitude 9, drawn once for every four images."""
    from torchvision.transforms.v2 import RandAugment

    return torch.cat(list(map(RandAugment(magnitude=9, num_magnitude_bins=11), x.split(4))))


def cutout(x: Tensor) -> Tensor:
    """Black out a square of half the side."""
    side = x.shape[-1]
    places = torch.arange(side, device=x.device) + 0.5
    rows, columns = ((places - _uniform(x, 0, side)).abs() < side / 4 for _ in range(2))
    return x.masked_fill(rows.mT & columns, 0)


_STEPS: dict[Step, Callable[[Tensor], Tensor]] = {
    "crop": crop,
    "resized-crop": resized_crop,
    "flip": flip,
    "brightness": brightness,
    "jitter": jitter,
    "greyscale": greyscale,
    "randaugment": randaugment,
    "cutout": cutout,
}
