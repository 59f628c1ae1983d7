"""ER (Riemer et al., ICLR 2019; Chaudhry et al., 2019)."""

from torch import Tensor

from icl_ray.data.examples import Batch
from icl_ray.methods.gradient import ReplaySettings
from icl_ray.methods.replay import ReplayMethod


class ER(ReplayMethod[ReplaySettings]):
    """Experience replay: every batch is joined by a draw from a reservoir."""

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch + self.replay())
