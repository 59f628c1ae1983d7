"""CVT's network: two ResNet stages, then eight blocks whose attention keys are learned weights."""

import torch
from torch import Tensor, nn

from icl_ray.data.transforms import Preprocessing
from icl_ray.models.backbones import Normalize
from icl_ray.models.compute import accelerate
from icl_ray.models.resnets import SmallResNet, stages

KEY, VALUE = 32, 64
"""Sizes for each head."""


def _projection(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    offsets: Tensor

    def __init__(self, width: int, heads: int, side: int, shrink: bool) -> None:
        super().__init__()
        self.heads, self.shrink = heads, shrink
        outputs, stride, dropout = (2 * width, 2, 0.0) if shrink else (width, 1, 0.1)
        self.query, self.value = _projection(width, KEY * heads, stride), _projection(width, VALUE * heads)
        self.keys = _projection(KEY * heads, heads * side * side)
        self.bias = nn.Parameter(torch.randn(heads, side * side))
        places = torch.arange(side)
        gaps = (
            torch.cartesian_prod(places[::stride], places[::stride])[:, None] - torch.cartesian_prod(places, places)
        ).abs()
        self.register_buffer("offsets", gaps[..., 0] * side + gaps[..., 1], persistent=False)
        norm = nn.BatchNorm2d(outputs)
        nn.init.zeros_(norm.weight)
        self.out = nn.Sequential(nn.GELU(), nn.Conv2d(VALUE * heads, outputs, 1), norm, nn.Dropout(dropout))
        widen, narrow = nn.Conv2d(outputs, 2 * outputs, 1), nn.Conv2d(2 * outputs, outputs, 1)
        self.feed = nn.Sequential(widen, nn.GELU(), nn.Dropout(dropout), narrow, nn.Dropout(dropout))

    def _by_head(self, maps: Tensor) -> Tensor:
        """(N, heads, places, D). Gradients come back channels-last, without which BatchNorm is several times slower."""
        return maps.movedim(1, 3).flatten(1, 2).unflatten(2, (self.heads, -1)).transpose(1, 2)

    def attention(self, x: Tensor) -> Tensor:
        """(N, heads, queries, keys)."""
        logits = self._by_head(self.keys(self.query(x)))
        return (logits + KEY**0.5 * self.bias[:, self.offsets]).softmax(3)

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.attention(x) @ self._by_head(self.value(x))
        side = x.shape[-1] // (1 + self.shrink)
        out = self.out(mixed.transpose(1, 2).reshape(len(x), side, side, -1).movedim(3, 1))
        x = out if self.shrink else x + out
        return x + self.feed(x)


class Trunk(nn.Module):
    """Pixels to 4 × `width` features."""

    def __init__(self, preprocessing: Preprocessing, width: int) -> None:
        super().__init__()
        stem, side = SmallResNet((width // 2, width), 2), preprocessing.size // 2
        if preprocessing.size > 64:
            stem.conv1, side = nn.Conv2d(3, width // 2, 7, 2, 3, bias=False), side // 4
            stem.add_module("maxpool", nn.MaxPool2d(3, 2, 1))
        parts = [Normalize(preprocessing), *stages(stem)]
        for level, heads in enumerate((2, 4, 8)):
            if level:
                parts.append(Block(width, heads, side, shrink=True))
                width, side = 2 * width, side // 2
            parts += [Block(width, heads, side, shrink=False) for _ in range(2)]
        self.parts = nn.Sequential(*parts).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: Tensor) -> Tensor:
        return accelerate(lambda x: self.parts(x).mean((2, 3)), pixels)
