"""Prompts and adapters that attach to the library's own ViT, from timm or from transformers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

VITS = ("VisionTransformer", "ViTModel")


def blocks(network: Any) -> Sequence[Any]:
    return network.blocks if hasattr(network, "blocks") else network.layers


@contextmanager
def prepended(network: Any, prompts: Tensor) -> Iterator[None]:
    """Put (N, L, D) tokens before the others as they enter the first block."""

    def prepend(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return torch.cat([prompts.to(inputs[0].dtype), inputs[0]], 1), *inputs[1:]

    with blocks(network)[0].register_forward_pre_hook(prepend):
        yield


class Prefixed(TorchFunctionMode):
    """Give the first blocks' attention more keys and values: one (N, 2, L, D) prefix a block."""

    def __init__(self, prefixes: Sequence[Tensor]) -> None:
        super().__init__()
        self.prefixes, self.used = prefixes, 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.scaled_dot_product_attention and self.used < len(self.prefixes):
            query, key, value, *rest = args
            keys, values = (
                self.prefixes[self.used].unflatten(3, (key.shape[1], -1)).permute(1, 0, 3, 2, 4).to(key.dtype)
            )
            args = (query, torch.cat([keys, key], 2), torch.cat([values, value], 2), *rest)
            self.used += 1
        return func(*args, **kwargs or {})


class _Adapter(nn.Module):
    """A bottleneck beside a block's MLP. It starts at zero."""

    def __init__(self, block: Any, width: int, bottleneck: int = 64) -> None:
        super().__init__()
        down, up = nn.Linear(width, bottleneck), nn.Linear(bottleneck, width)
        for tensor in (down.bias, up.weight, up.bias):
            nn.init.zeros_(tensor)
        self.layers = nn.Sequential(down, nn.ReLU(), nn.Dropout(0.1), up)
        stream: list[Tensor] = []
        norm = block.norm2 if hasattr(block, "norm2") else block.layernorm_after
        norm.register_forward_pre_hook(lambda _, inputs: stream.append(inputs[0]))
        block.mlp.register_forward_hook(lambda _, __, output: output + 0.1 * self.layers(stream.pop()))


class _ScaleShift(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        shape = (len(layer.weight), 1, 1) if isinstance(layer, nn.Conv2d) else (len(layer.weight),)  # type: ignore[arg-type]
        self.scale, self.shift = nn.Parameter(1 + 0.02 * torch.randn(shape)), nn.Parameter(0.02 * torch.randn(shape))
        layer.register_forward_hook(lambda _, __, output: output * self.scale + self.shift)


def attach_adapters(network: Any, width: int, kind: str) -> nn.ModuleList:
    """`adapter` (AdaptFormer) or `ssf` (scale and shift after every linear layer and norm)."""
    if kind == "adapter":
        return nn.ModuleList(_Adapter(block, width) for block in blocks(network))
    layers = (layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.LayerNorm | nn.Conv2d))
    return nn.ModuleList(map(_ScaleShift, layers))
