"""PODNet (Douillard et al., ECCV 2020), in its CNN configuration."""

from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from icl_ray.data.augment import Step
from icl_ray.data.examples import Batch, Examples
from icl_ray.methods.base import Task, trainable
from icl_ray.methods.exemplars import ExemplarMethod, ExemplarSettings, embed_all
from icl_ray.methods.gradient import Share, cosine
from icl_ray.methods.losses import feature_distillation, one_hot
from icl_ray.models.backbones import Backbone
from icl_ray.models.compute import accelerate, backward
from icl_ray.models.heads import CosineHead
from icl_ray.models.resnets import RESNETS, drop_final_relu, layers, stages


class PODNetSettings(ExemplarSettings):
    memory: Literal["total", "per-class"] = "per-class"
    cosine_to: Share | None = 0
    augment: list[Step] = ["crop", "flip", "brightness"]
    proxies: PositiveInt = 10
    """For each class."""
    spatial: NonNegativeFloat = 3
    """λ_c, the weight of distilling pooled maps."""
    flat: NonNegativeFloat = 1
    """λ_f, the weight of distilling the features."""
    finetune_epochs: NonNegativeInt = 20
    """Of fine-tuning the proxies on the exemplars."""
    finetune_lr: PositiveFloat = 0.05
    """Its rate."""


def pooled(feature_map: Tensor) -> Tensor:
    """The squared map's row and column sums, as one unit vector."""
    squared = feature_map.float().square()
    return F.normalize(torch.cat([squared.sum(3).flatten(1), squared.sum(2).flatten(1)], 1))


def nca(scores: Tensor, labels: Tensor) -> Tensor:
    """As released: the true class's term in the denominator is 1, and the margin cancels."""
    shifted, true = scores - scores.amax(1, keepdim=True), one_hot(labels, scores.shape[1])
    return ((shifted * (1 - true)).logsumexp(1) - (shifted * true).sum(1)).mean()


class Tapped(nn.Module):
    """A ResNet without activations after its additions. Gives the features, then four pooled maps."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        blocks = [block for layer in layers(backbone.network) for block in layer]
        drop_final_relu(blocks)
        for block in blocks if not backbone.spec.pretrained else ():
            block.zero_init_last()
        parts: list[Any] = stages(backbone.network)
        self.normalize = backbone.normalize
        self.parts = nn.ModuleList(parts if len(parts) == 4 else [*parts[:-1], parts[-1][:-1], parts[-1][-1]])

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return accelerate(self._outputs, pixels)

    def _outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        x = self.normalize(pixels)
        maps = [pooled(x := part(x)) for part in self.parts]
        return x.mean((2, 3)), *maps


class Network(nn.Module):
    def __init__(self, backbone: Backbone, proxies: int) -> None:
        super().__init__()
        self.backbone, self.head = Tapped(backbone), CosineHead(backbone.width, proxies)

    def classify(self, features: Tensor) -> Tensor:
        similarities = 2 * (self.head.cosines(features) - 1)
        return (similarities.softmax(2) * similarities).sum(2)

    def forward(self, x: Tensor) -> Tensor:
        return self.classify(self.backbone(x)[0])


class PODNet(ExemplarMethod[PODNetSettings]):
    """Pooled-output distillation of intermediate maps, with several proxies for each class."""

    Settings = PODNetSettings
    defaults = ExemplarMethod.defaults | {"backbone.name": "cifar-resnet32"}
    needs_frozen = False
    architectures = RESNETS

    def make_network(self) -> Network:
        return Network(Backbone(self.setup.spec), self.settings.proxies)

    def embed(self, batch: Batch) -> Tensor:
        return self.net.backbone(batch.x)[0]

    def loss(self, batch: Batch) -> Tensor:
        features, *maps = self.net.backbone(x := self.augment(batch.x))
        loss = nca(self.net.head.scale * self.net.classify(features), batch.y)
        if not self.old:
            return loss
        old_features, *old_maps = self.teacher.network.backbone(x)
        spatial = torch.stack([(new - old).norm(dim=1) for new, old in zip(maps, old_maps, strict=True)]).mean()
        distilled = self.settings.spatial * spatial + self.settings.flat * feature_distillation(features, old_features)
        return loss + (self.seen / (self.seen - self.old)) ** 0.5 * distilled

    def step(self, batch: Batch, optimizer: Optimizer) -> Tensor:
        backward(loss := self.objective(batch), trainable(self))
        nn.utils.clip_grad_value_(trainable(self), 5)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    def head_loss(self, batch: Batch) -> Tensor:
        return nca(self.net.head.scale * self.net.eval()(self.augment(batch.x)), batch.y)

    def train_task(self, task: Task) -> None:
        if self.old:
            features = F.normalize(embed_all(task.train, self.embed))
            groups = (features[task.train.labels == label] for label in range(self.old, self.seen))
            self.net.head.imprint(torch.stack([_centres(group, self.settings.proxies) for group in groups]))
        super().train_task(task)
        if self.old:
            kept, epochs, lr = (
                Examples.of(self.buffer.contents),
                self.settings.finetune_epochs,
                self.settings.finetune_lr,
            )
            self.tune(task, kept, self.head_loss, self.net.head.blocks, epochs=epochs, lr=lr, schedule=cosine(epochs))


def _centres(features: Tensor, count: int) -> Tensor:
    """k-means centres, repeated if the class has fewer distinct images than proxies."""
    from sklearn.cluster import KMeans

    points = features.unique(dim=0).cpu().numpy()
    centres = KMeans(min(count, len(points)), random_state=0).fit(points).cluster_centers_
    return torch.from_numpy(centres)[torch.arange(count) % len(centres)].to(features.device)
