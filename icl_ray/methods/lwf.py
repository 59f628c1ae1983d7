"""LwF (Li and Hoiem, ECCV 2016)."""

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from icl_ray.data.examples import Batch
from icl_ray.methods.base import Task
from icl_ray.methods.gradient import Distilling, GradientSettings
from icl_ray.methods.losses import distillation


class LwFSettings(GradientSettings):
    lr: PositiveFloat = 0.03
    alpha: NonNegativeFloat = 0.5
    """α, the weight of distillation."""
    temperature: PositiveFloat = 2
    """τ."""
    head_warmup: bool = False
    """First train the new outputs alone. It takes more passes over the task."""


class LwF(Distilling[LwFSettings]):
    """Learning without forgetting: on new images, keeps the old outputs close to the previous model's."""

    Settings = LwFSettings

    def loss(self, batch: Batch) -> Tensor:
        x, settings = self.augment(batch.x), self.settings
        loss = F.cross_entropy(logits := self.net(x), batch.y)
        return loss + settings.alpha * distillation(logits, self.teacher(x), settings.temperature) if self.old else loss

    def learn(self, task: Task) -> None:
        if self.old and self.settings.head_warmup:
            block, settings = self.net.head.blocks[-1], self.settings

            def loss(batch: Batch) -> Tensor:
                return F.cross_entropy(block(self.teacher.network.backbone(self.augment(batch.x))), batch.y - self.old)

            self.tune(task, task.train, loss, block.parameters(), epochs=settings.epochs, lr=settings.lr)
        super().learn(task)
