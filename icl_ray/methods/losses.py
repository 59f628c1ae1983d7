"""Losses that several methods share."""

import torch
from torch import Tensor
from torch.nn import functional as F


def distillation(student: Tensor, teacher: Tensor, temperature: float = 2) -> Tensor:
    """Cross-entropy between softened outputs over the teacher's classes, without a factor of τ²."""
    return F.cross_entropy(student[:, : teacher.shape[1]] / temperature, (teacher / temperature).softmax(1))


def mixed_with_distillation(logits: Tensor, labels: Tensor, teacher: Tensor | None) -> Tensor:
    """Cross-entropy and distillation, weighted by the shares of new and of old classes."""
    loss = F.cross_entropy(logits, labels)
    return loss if teacher is None else loss.lerp(distillation(logits, teacher), teacher.shape[1] / logits.shape[1])


def feature_distillation(student: Tensor, teacher: Tensor) -> Tensor:
    return 1 - F.cosine_similarity(student, teacher).mean()


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """As floats, and without the range check that makes a GPU wait."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()


def old_or_which_new(labels: Tensor, old: int) -> Tensor:
    """Targets of an auxiliary head: 0 for any old class, then one for each new class."""
    return (labels - old + 1).clamp(min=0)


def decorrelation(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """CwD, in its authors' released form: the mean squared off-diagonal correlation within each class of the batch."""
    members = one_hot(labels, classes)
    counts, width = members.sum(0), features.shape[1]
    features = F.normalize(features)
    centred = features - members @ (members.T @ features / counts.clamp(min=1)[:, None])
    variances = members.T @ centred.square() / (counts - 1).clamp(min=1)[:, None]
    z = centred / (members @ variances + 1e-8).sqrt()
    # ‖ZᵀZ‖ equals ‖ZZᵀ‖, so no width × width matrix is needed.
    whole = ((z @ z.T).square() * (members @ members.T)).sum()
    diagonal = (members.T @ z.square()).square().sum()
    return (whole - diagonal) / (width * (width - 1)) / (counts * (counts > 1)).sum().clamp(min=1)
