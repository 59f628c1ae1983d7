"""ResNets for small images, built from timm's blocks, and the parts that they share with timm's own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F


class _PaddedShortcut(nn.Module):
    """The parameter-free shortcut of the original CIFAR ResNets."""

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, x.shape[1]))


class SmallResNet(nn.Module):
    """A 3x3 stride-1 stem and no max-pool. Its parts are named as in timm's ResNet."""

    def __init__(self, widths: Sequence[int], blocks: int, padded_shortcuts: bool = False) -> None:
        from timm.models.resnet import BasicBlock

        super().__init__()
        self.conv1 = nn.Conv2d(3, widths[0], 3, padding=1, bias=False)
        self.bn1, self.act1, self.maxpool = nn.BatchNorm2d(widths[0]), nn.ReLU(inplace=True), nn.Identity()
        for number, (before, width) in enumerate(zip([widths[0], *widths], widths, strict=False), 1):
            shortcut: nn.Module | None = None
            if number > 1 and padded_shortcuts:
                shortcut = _PaddedShortcut()
            elif number > 1:
                shortcut = nn.Sequential(nn.Conv2d(before, width, 1, 2, bias=False), nn.BatchNorm2d(width))
            first = BasicBlock(before, width, min(number, 2), shortcut)
            self.add_module(
                f"layer{number}", nn.Sequential(first, *(BasicBlock(width, width) for _ in range(blocks - 1)))
            )
        for module in self.modules() if padded_shortcuts else ():  # each family's published initialisation
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")

    def forward_features(self, x: Tensor) -> Tensor:
        for part in self.children():
            x = part(x)
        return x


SMALL_NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "cifar-resnet18": partial(SmallResNet, (64, 128, 256, 512), 2),
    "cifar-resnet32": partial(SmallResNet, (16, 32, 64), 5, padded_shortcuts=True),
    "reduced-resnet18": partial(SmallResNet, (20, 40, 80, 160), 2),
    "tiny-resnet": partial(SmallResNet, (16, 32, 64, 128), 1),
}
RESNETS = ("SmallResNet", "ResNet")
"""The architectures that the functions below understand."""


def layers(network: Any) -> list[Any]:
    return [module for name, module in network.named_children() if name.startswith("layer")]


def stages(network: Any) -> list[nn.Module]:
    """The residual levels. The stem belongs to the first."""
    first, *rest = layers(network)
    return [nn.Sequential(network.conv1, network.bn1, network.act1, network.maxpool, first), *rest]


def stage_widths(network: Any) -> list[int]:
    return [layer[-1].conv1.in_channels if len(layer) > 1 else layer[0].conv2.out_channels for layer in layers(network)]


def drop_final_relu(blocks: Sequence[Any]) -> None:
    """Remove the activation after the residual addition."""
    for block in blocks:
        setattr(block, "act3" if hasattr(block, "act3") else "act2", nn.Identity())
