"""DER++ (Buzzega et al., NeurIPS 2020). Not `der`, the expandable network."""

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from icl_ray.data.examples import Batch
from icl_ray.methods.gradient import ReplaySettings
from icl_ray.methods.replay import ReplayMethod


class DERppSettings(ReplaySettings):
    lr: PositiveFloat = 0.03
    alpha: NonNegativeFloat = 0.1
    """α, the weight of matching stored logits."""
    beta: NonNegativeFloat = 0.5
    """β, the weight of replayed labels."""


class DERpp(ReplayMethod[DERppSettings]):
    """Dark experience replay: replays the logits that an image had when it was stored, and its label."""

    Settings = DERppSettings

    def loss(self, batch: Batch) -> Tensor:
        logits = self.net(self.augment(batch.x))
        batch["logits"] = logits.detach()
        loss = F.cross_entropy(logits, batch.y)
        if self.settings.alpha and (past := self.replay()):
            loss = loss + self.settings.alpha * F.mse_loss(self.net(self.augment(past.x)), past["logits"])
        if self.settings.beta and (past := self.replay()):
            loss = loss + self.settings.beta * super().loss(past)
        return loss
