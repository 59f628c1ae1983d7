"""The bf16 shortcuts give what PyTorch's own kernels give."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from icl_ray.models.cpu import PlainAttention, pack_linear_layers


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@torch.no_grad()
def test_packed_layers_give_the_same_outputs(dtype):
    network = nn.Sequential(nn.Linear(24, 40), nn.GELU(), nn.Linear(40, 7, bias=False)).to(dtype)
    inputs = [torch.randn(shape).to(dtype) for shape in [(24,), (3, 5, 24)]] + [torch.randn(24, 9).to(dtype).T]
    before = [network(x) for x in inputs]
    pack_linear_layers(network)
    torch.testing.assert_close([network(x) for x in inputs], before)


@pytest.mark.parametrize(
    "options",
    [{}, {"scale": 0.9, "attn_mask": None}, {"is_causal": True}, {"attn_mask": torch.eye(9, dtype=torch.bool)}],
)
def test_plain_attention_equals_the_kernel(options):
    query, key, value = torch.randn(3, 2, 4, 9, 16).bfloat16()
    with PlainAttention():
        ours = F.scaled_dot_product_attention(query, key, value, **options)
    torch.testing.assert_close(ours, F.scaled_dot_product_attention(query, key, value, **options), atol=0.05, rtol=0)
