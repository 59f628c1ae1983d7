"""Networks for small images that are trained from scratch."""

from collections.abc import Callable

from torch import nn


def cifar_resnet18() -> nn.Module:
    """ResNet-18 with a 3x3 stride-1 stem and no max-pool."""
    import timm

    network = timm.create_model("resnet18", num_classes=0, zero_init_last=False)
    network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.reset_parameters()  # PyTorch's initialisation, as in the published CIFAR code
    return network


SMALL_NETWORKS: dict[str, Callable[[], nn.Module]] = {"cifar-resnet18": cifar_resnet18}
"""Each has timm's `forward_features`."""
