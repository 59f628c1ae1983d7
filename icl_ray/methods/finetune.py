"""The two customary references."""

from icl_ray.methods.gradient import GradientMethod, GradientSettings


class Finetune(GradientMethod[GradientSettings]):
    """FT-seq, the lower reference: each task in turn, with nothing to protect the earlier ones."""


class Joint(GradientMethod[GradientSettings]):
    """The upper reference: all tasks shuffled together, once."""

    offline = True
