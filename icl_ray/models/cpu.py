"""Faster bf16 on a processor. Other devices and precisions are left alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

PACKED_BYTES = 2**31
"""Packed weights are a second copy, so the layers of a network beyond this size stay as they are."""
_TYPICAL_ROWS, _SHORT = 1024, 512


def pack_linear_layers(network: nn.Module) -> None:
    """Rearrange weights once, not for every batch. The network must not be trained, moved or cast afterwards."""
    room = PACKED_BYTES if torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported() else 0
    for layer in network.modules():
        if type(layer) is nn.Linear and layer.weight.is_cpu and layer.weight.dtype == torch.bfloat16:
            if (room := room - layer.weight.nbytes) < 0:
                return
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _TYPICAL_ROWS)
            layer.forward = partial(_linear, packed, layer.bias)  # type: ignore[method-assign, assignment]


def _linear(packed: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")


class PlainAttention(TorchFunctionMode):
    """Attention over few tokens as two batched products, which beat PyTorch's blockwise kernel there."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and len(args) == 3:
            query, key, value = args
            plain = not any(torch.is_tensor(given) or given for name, given in kwargs.items() if name != "scale")
            if plain and query.is_cpu and query.dtype == torch.bfloat16 and key.shape[-2] <= _SHORT:
                return (query * (kwargs.get("scale") or query.shape[-1] ** -0.5) @ key.mT).softmax(-1) @ value
        return func(*args, **kwargs)
