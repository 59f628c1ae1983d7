"""ICL's losses. `cosines` is (N, classes); `weights` says how often each class counts, 0 if it is not in the batch."""

import torch
from torch import Tensor
from torch.nn import functional as F


def batch_weights(labels: Tensor, classes: int, once: bool) -> Tensor:
    """Each class of the batch counts once, or once for each of its images."""
    counts = torch.zeros(classes, device=labels.device).index_add_(0, labels, torch.ones_like(labels).float())
    return counts.clamp(max=1) if once else counts


def vmf_loss(cosines: Tensor, labels: Tensor, weights: Tensor, kappa: float) -> Tensor:
    """CL-vMF (eq. 14-15): cross-entropy over the classes of the batch."""
    return F.cross_entropy(kappa * cosines + weights.log(), labels)


def stabilisation_loss(cosines: Tensor, labels: Tensor, weights: Tensor, delta: float) -> Tensor:
    """Gradient stabilisation (eq. 22-23): the true class is drawn to within δ of 1, the others to within δ of −1."""
    true = labels[:, None] == torch.arange(cosines.shape[1], device=labels.device)
    return torch.where(true, F.relu(1 - cosines - delta), weights * F.relu(1 + cosines - delta)).sum(1).mean()
