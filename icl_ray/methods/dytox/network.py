"""DyTox's transformer: a shared ConViT encoder, and one attention block that reads it once for each task token."""

from functools import partial

import torch
from timm.layers import DropPath, Mlp
from timm.models.convit import GPSA, Block
from torch import Tensor, nn
from torch.nn import functional as F

from icl_ray.data.transforms import Preprocessing
from icl_ray.models.backbones import Normalize
from icl_ray.models.compute import accelerate

Norm = partial(nn.LayerNorm, eps=1e-6)


def _initial(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(shape), std=0.02))


class Encoder(nn.Module):
    def __init__(self, preprocessing: Preprocessing, patch: int, width: int, heads: int, drops: list[float]) -> None:
        super().__init__()
        self.normalize, self.patches = Normalize(preprocessing), nn.Conv2d(3, width, patch, patch)
        self.positions = _initial((preprocessing.size // patch) ** 2, width)
        self.blocks = nn.Sequential(*(Block(width, heads, drop_path=drop, norm_layer=Norm) for drop in drops))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.blocks(self.patches(self.normalize(pixels)).flatten(2).mT + self.positions)


class TaskAttention(nn.Module):
    """Each token attends to the patches and to itself, never to another token."""

    def __init__(self, width: int, heads: int, drop: float) -> None:
        super().__init__()
        self.heads, self.norm1, self.norm2 = heads, Norm(width), Norm(width)
        self.query, self.key_value = nn.Linear(width, width, bias=False), nn.Linear(width, 2 * width, bias=False)
        self.out, self.mlp, self.drop = nn.Linear(width, width), Mlp(width, 4 * width), DropPath(drop)

    def forward(self, tokens: Tensor, patches: Tensor) -> Tensor:
        count, tokens = len(tokens), tokens.expand(len(patches), -1, -1)
        normed = self.norm1(torch.cat([tokens, patches], 1))
        key, value = self.key_value(normed).unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query = self.query(normed[:, :count]).unflatten(2, (self.heads, -1)).transpose(1, 2)
        places = torch.arange(normed.shape[1], device=normed.device)
        visible = (places >= count) | (places == places[:count, None])
        attended = F.scaled_dot_product_attention(query, key, value, visible).transpose(1, 2).flatten(2)
        mixed = tokens + self.drop(self.out(attended))
        return mixed + self.drop(self.mlp(self.norm2(mixed)))


class Trunk(nn.Module):
    """Pixels to each task's embedding, side by side."""

    def __init__(self, preprocessing: Preprocessing, patch: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        *drops, last = torch.linspace(0, 0.1, depth + 1).tolist()
        self.width, self.tokens = width, nn.ParameterList()
        self.encoder, self.decoder = (
            Encoder(preprocessing, patch, width, heads, drops),
            TaskAttention(width, heads, last),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        for layer in self.modules():
            if isinstance(layer, GPSA):
                layer.local_init()

    def add_token(self) -> None:
        self.tokens.requires_grad_(False).append(_initial(self.width))

    def forward(self, pixels: Tensor) -> Tensor:
        return accelerate(lambda x: self.decoder(torch.stack(list(self.tokens)), self.encoder(x)).flatten(1), pixels)


def head(width: int, classes: int) -> nn.Module:
    return nn.Sequential(Norm(width), nn.Linear(width, classes))


class IndependentHeads(nn.ModuleList):
    """Task i's head reads task i's embedding, or the only one."""

    def forward(self, embeddings: Tensor) -> Tensor:
        parts = embeddings.split(self[0][1].in_features, 1)  # type: ignore[index]
        return torch.cat([head(parts[min(index, len(parts) - 1)]) for index, head in enumerate(self)], 1)
