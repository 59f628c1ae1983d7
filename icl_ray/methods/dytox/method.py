"""DyTox (Douillard et al., CVPR 2022), with the global memory of its erratum."""

from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from icl_ray.data.augment import Step
from icl_ray.data.examples import Batch, Examples
from icl_ray.errors import UserError
from icl_ray.methods.base import Setup, Snapshot, Task
from icl_ray.methods.dytox.network import IndependentHeads, Trunk, head
from icl_ray.methods.exemplars import ExemplarMethod, ExemplarSettings
from icl_ray.methods.gradient import Share
from icl_ray.methods.losses import old_or_which_new, one_hot
from icl_ray.models.backbones import OWN
from icl_ray.models.heads import Classifier


class DyToxSettings(ExemplarSettings):
    epochs: PositiveInt = 500
    batch_size: PositiveInt = 256
    optimizer: Literal["sgd", "adam", "adamw"] = "adamw"
    lr: PositiveFloat = 2.5e-4
    weight_decay: NonNegativeFloat = 1e-6
    cosine_to: Share | None = 0.04
    warmup: Share = 0.01
    augment: list[Step] = ["crop", "flip", "randaugment"]
    finetune_epochs: NonNegativeInt = 20
    """Of balanced fine-tuning, at a tenth of the rate. 0 switches it off."""
    distillation: bool = True
    """Distil the previous model's outputs."""
    token_expansion: bool = True
    """A token for each task. Otherwise all share one."""
    divergence: NonNegativeFloat = 0.1
    """The weight of the divergence loss. 0 switches it off."""
    independent_heads: bool = True
    """A head for each task. Otherwise one head reads all embeddings and is rebuilt for each task."""
    width: PositiveInt = 384
    """Of the transformer."""
    heads: PositiveInt = 12
    """Attention heads."""
    depth: PositiveInt = 5
    """Self-attention blocks."""
    patch: PositiveInt | None = None
    """A patch's side. By default 4, or 16 above 64 pixels."""


def _sigmoid_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, one_hot(labels, logits.shape[1]))


class DyTox(ExemplarMethod[DyToxSettings]):
    """Dynamic token expansion: one transformer for all tasks, with a learned token and a small head for each."""

    Settings = DyToxSettings
    defaults = {"backbone.name": OWN, "backbone.frozen": False}

    @classmethod
    def check(cls, settings: Any, setup: Setup) -> None:
        super().check(settings, setup)
        if settings.width % settings.heads:
            raise UserError("method.width must be a multiple of method.heads")

    def make_network(self) -> Classifier:
        settings, preprocessing = self.settings, self.setup.spec.preprocessing
        patch = settings.patch or (16 if preprocessing.size > 64 else 4)
        return Classifier(
            Trunk(preprocessing, patch, settings.width, settings.heads, settings.depth), IndependentHeads()
        )

    def grow(self) -> None:
        self.teacher, trunk = Snapshot(self.net), self.net.backbone
        if self.settings.token_expansion or not self.task:
            trunk.add_token()
        if self.settings.independent_heads:
            self.net.head.requires_grad_(False).append(head(trunk.width, self.seen - self.old))
        else:
            self.net.head = head(trunk.width * len(trunk.tokens), self.seen)

    def loss(self, batch: Batch) -> Tensor:
        embeddings, settings = self.net.backbone(x := self.augment(batch.x)), self.settings
        loss = _sigmoid_loss(logits := self.net.head(embeddings), batch.y)
        if self.old and settings.distillation:
            student, teacher = logits[:, : self.old].log_softmax(1), self.teacher(x).log_softmax(1)
            loss = loss.lerp(F.kl_div(student, teacher, reduction="none", log_target=True).mean(), self.old / self.seen)
        if self.old and settings.divergence:
            newest = self.divergence(embeddings[:, -settings.width :])
            loss = loss + settings.divergence * _sigmoid_loss(newest, old_or_which_new(batch.y, self.old))
        return loss

    def train_task(self, task: Task) -> None:
        self.divergence = head(self.settings.width, self.seen - self.old + 1).to(self.setup.device)
        super().train_task(task)
        del self.divergence
        if self.old:
            self.tune(
                task,
                Examples.of(self.buffer.contents),
                lambda batch: _sigmoid_loss(self.net(self.augment(batch.x)), batch.y),
                set(self.net.parameters()) - set(self.net.backbone.encoder.parameters()),
                epochs=self.settings.finetune_epochs,
                lr=self.settings.lr / 10,
            )
