"""How a run uses System 2."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat

from icl_ray.system2.backends import ModelSettings


class System2Settings(ModelSettings):
    rule: Literal["fuse", "paper", "alone"] = "fuse"
    """`fuse`: route each image by its margin and add the two systems' evidence. `paper`: route by the batch z-score
    and replace the prediction by an exact answer. `alone`: offer System 2 every image and every class."""
    k: Annotated[int, Field(ge=2)] = 3
    """K, the number of System 1's best classes that are candidates."""
    budget: Annotated[float, Field(ge=0, le=1)] = 0.2
    """The share of images that `fuse` aims to escalate."""
    calibration: NonNegativeInt = 300
    """Training images kept from System 1 to fit `fuse`; at most a tenth of each class. With 0 a fixed rule applies."""
    alpha: float = -0.842
    """α, the z-score below which `paper` calls an image hard."""
    when: Literal["last", "every"] = "last"
    """Ask after the last task only, or after every task."""
    timeout: PositiveFloat = 600
    """Seconds without any answer before the run is marked incomplete."""

    @property
    def held_out(self) -> int:
        return self.calibration if self.model and self.rule == "fuse" else 0
