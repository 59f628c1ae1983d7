"""ICL's two memories: the network that makes queries, and the values that they retrieve."""

from math import gcd

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class QueryMemory(nn.Module):
    """CKT-MHA (eq. 2-3): class tokens from the image's tokens, then task tokens by attention between the two."""

    def __init__(self, width: int, hidden: int, attention: int, class_dim: int, task_dim: int) -> None:
        super().__init__()
        self.classes = _mlp(width, hidden, class_dim)
        self.query = nn.Linear(class_dim, attention)
        self.value = _mlp(width, attention, attention)
        self.attention = nn.MultiheadAttention(attention, gcd(attention, 8), kdim=width, batch_first=True)
        self.tasks = _mlp(attention, attention, task_dim)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
                nn.init.zeros_(layer.bias)

    @torch.no_grad()
    def keep_geometry(self) -> None:
        """Make the class MLP a rotation of its input, as GELU(x) − GELU(−x) = x. Narrower layers project instead."""
        first, second = self.classes[0].get_parameter("weight"), self.classes[2].get_parameter("weight")
        half = len(first) // 2
        first[half : 2 * half] = -nn.init.orthogonal_(first[:half])
        second[:, :half] = nn.init.orthogonal_(second.new_empty(len(second), half))
        second[:, half : 2 * half] = -second[:, :half]

    def forward(self, tokens: Tensor) -> Tensor:
        classes = self.classes(tokens)
        attended, _ = self.attention(self.query(classes), tokens, self.value(tokens), need_weights=False)
        return F.normalize(torch.cat([self.tasks(attended).mean(1), classes.mean(1)], 1))


class ValueMemory(nn.Module):
    """One vector a task and one a class. Only the newest task's can change."""

    def __init__(self, class_dim: int, task_dim: int) -> None:
        super().__init__()
        self.class_dim, self.task_dim = class_dim, task_dim
        self.tasks, self.classes = nn.ParameterList(), nn.ParameterList()

    def grow(self, classes: int) -> None:
        self.requires_grad_(False)
        self.tasks.append(torch.randn(1, self.task_dim))
        self.classes.append(torch.randn(classes, self.class_dim))

    @torch.no_grad()
    def point(self, directions: Tensor) -> None:
        """Set the newest values along those directions, at the length of a random draw."""
        values = F.normalize(directions) * (self.task_dim + self.class_dim) ** 0.5
        self.tasks[-1].copy_(values[:, : self.task_dim].mean(0))
        self.classes[-1].copy_(values[:, self.task_dim :])

    def forward(self) -> Tensor:
        """A unit vector for each class seen."""
        tasks = [task.expand(len(classes), -1) for task, classes in zip(self.tasks, self.classes, strict=True)]
        return F.normalize(torch.cat([torch.cat(tasks), torch.cat(list(self.classes))], 1))
