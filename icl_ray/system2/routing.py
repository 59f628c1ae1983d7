"""Which images are hard, and how the two systems' evidence is weighed. Scores are (images, classes) arrays."""

from dataclasses import dataclass

import numpy as np
import scipy  # which loads its parts on first use

FEWEST_TO_CALIBRATE = 20
SIGNIFICANT = 5.41
"""Twice the gain in log-likelihood that a System 2 without any knowledge reaches one time in a hundred."""
FIXED_MARGIN, FIXED_WEIGHT = 2.5, 0.5
_ANY_MARGIN = 1e30  # finite, as thresholds are recorded in JSON


def margins(scores: np.ndarray) -> np.ndarray:
    """The best score less the second best; infinite where there is one class to choose from."""
    if scores.shape[1] < 2:
        return np.full(len(scores), np.inf)
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    return best - second


def below_batch(scores: np.ndarray, tasks: np.ndarray, batch_size: int, alpha: float) -> np.ndarray:
    """vMF-ODI (eq. 25): the top score's z-score in its test batch is below α. Batches hold one task's images."""
    top, hard = scores.max(1).astype(float), np.zeros(len(scores), bool)
    for task in np.unique(tasks):
        rows = np.flatnonzero(tasks == task)
        for batch in np.split(rows, range(batch_size, len(rows), batch_size)):
            if len(batch) > 1:
                hard[batch] = top[batch] - top[batch].mean() < alpha * top[batch].std(ddof=1)
    return hard


@dataclass(frozen=True)
class Fusion:
    """An image is hard if its margin is under `threshold`. Its candidates then gain `weight` times their evidence."""

    threshold: float
    weight: float
    calibrated: bool

    @staticmethod
    def fixed(budget: float) -> "Fusion":
        """Without calibration images, both numbers are in units of the deviation of the image's own scores."""
        return Fusion(_ANY_MARGIN if budget == 1 else FIXED_MARGIN * budget, FIXED_WEIGHT, calibrated=False)

    def rescale(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.calibrated else scores / scores.std(1, keepdims=True).clip(min=1e-12)

    def is_hard(self, rescaled: np.ndarray) -> np.ndarray:
        return margins(rescaled) < self.threshold

    def fuse(self, first: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        """The winning column among the candidates."""
        evidence = evidence if self.calibrated else scipy.special.softmax(evidence, axis=1)
        return (first + self.weight * evidence).argmax(1)


def threshold_for(calibration_margins: np.ndarray, budget: float) -> float:
    """The margin under which at most `budget` of new images fall, on average."""
    rank = int(budget * (len(calibration_margins) + 1))
    return float(np.concatenate([[0], np.sort(calibration_margins), [_ANY_MARGIN]])[rank])


def weight_for(first: np.ndarray, evidence: np.ndarray, truth: np.ndarray) -> float:
    """The weight that makes the true candidates likeliest, or 0 unless System 2 clearly adds something.

    `truth` marks the true class among the candidates; images whose candidates miss it say nothing about the weight.
    """
    usable = truth.any(1)
    features = np.stack([first[usable], evidence[usable]], axis=2).astype(float)
    features -= features.mean(1, keepdims=True)
    if not usable.any() or not (scale := features.std((0, 1))).all():
        return 0.0

    def cost(weights: np.ndarray) -> float:
        likelihood = scipy.special.log_softmax(features / scale @ weights, axis=1)[truth[usable]].sum()
        return float(0.05 * weights @ weights - likelihood)  # a weak prior keeps separable data finite

    alone, both = (scipy.optimize.minimize(cost, [1, 0], bounds=[(0.01, None), (0, most)]) for most in (0, None))
    own, other = both.x / scale
    return float(other / own) if 2 * (alone.fun - both.fun) > SIGNIFICANT else 0.0
