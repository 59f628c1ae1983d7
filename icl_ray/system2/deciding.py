"""From System 1's scores to final predictions, by asking System 2. No test label comes in here."""

from dataclasses import dataclass

import numpy as np

from icl_ray.system2.answers import Oracle
from icl_ray.system2.prompts import NO_ANSWER, question, read_answer, spoken
from icl_ray.system2.routing import FEWEST_TO_CALIBRATE, Fusion, below_batch, margins, threshold_for, weight_for
from icl_ray.system2.settings import System2Settings
from icl_ray.training.metrics import ranked

NAMES_SCORED = 5
"""Reading the image is most of the cost, so at least this many names are scored, and a larger K finds them stored."""
EXACT_ANSWER = 3.0
"""The evidence for the candidate that a generated answer names, against 0 for the others."""


@dataclass(frozen=True)
class Decisions:
    predictions: np.ndarray
    """`NO_ANSWER` where System 2 alone named no class."""
    hard: np.ndarray
    candidates: np.ndarray


class Decider:
    def __init__(self, settings: System2Settings, oracle: Oracle, class_names: list[str]) -> None:
        self.settings, self.oracle = settings, oracle
        self.names = [spoken(name) for name in class_names]

    def calibrate(self, scores: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> Fusion:
        """Fit the default rule on images that System 1 has not trained on, asking about the hardest of them."""
        budget = self.settings.budget
        if len(rows) < FEWEST_TO_CALIBRATE:
            return Fusion.fixed(budget)
        margin = margins(scores)
        asked = margin < threshold_for(margin, min(1, 2 * budget))
        # Every name that is scored anyway is evidence on the weight, which then is the same for any small K.
        k = max(self.settings.k, NAMES_SCORED if self.oracle.model.kind.can_score else 0)
        candidates = ranked(scores[asked], k)
        first = np.take_along_axis(scores[asked], candidates, 1)
        weight = weight_for(first, self._evidence(rows[asked], scores[asked], k), candidates == labels[asked, None])
        return Fusion(threshold_for(margin, budget), weight, calibrated=True)

    def ask_together(self, scores: np.ndarray, rows: np.ndarray, fusion: Fusion, allowed: np.ndarray) -> None:
        """Store the scores that `decide` needs with and without `allowed`, so that the model reads each image once."""
        if not self.oracle.model.kind.can_score:
            return
        scores, wanted = fusion.rescale(scores), np.zeros(scores.shape, bool)
        for view in (scores, np.where(allowed, scores, -np.inf)):
            hard = np.flatnonzero(fusion.is_hard(view))
            for index, best in zip(hard, _best(view[hard], max(self.settings.k, NAMES_SCORED)), strict=True):
                wanted[index, best] = True
        counts = wanted.sum(1)
        for count in np.unique(counts[counts > 0]):  # with lists of one length, no shard ends inside an image's names
            self._score(rows[counts == count], [np.flatnonzero(row) for row in wanted[counts == count]])

    def decide(
        self,
        scores: np.ndarray,
        rows: np.ndarray,
        fusion: Fusion | None,
        tasks: np.ndarray,
        batch_size: int,
        allowed: np.ndarray | None = None,
    ) -> Decisions:
        """`allowed` marks each image's own task's classes, for Task-IL. `tasks` only forms the paper's batches."""
        scores = fusion.rescale(scores) if fusion else scores
        scores = scores if allowed is None else np.where(allowed, scores, -np.inf)
        predictions, candidates = scores.argmax(1), ranked(scores, self.settings.k)
        if self.settings.rule == "alone":
            offered = [np.flatnonzero(np.isfinite(row)) for row in scores]
            return Decisions(self._choose(rows, offered), np.ones(len(rows), bool), candidates)
        if fusion:
            hard = fusion.is_hard(scores)
            first = np.take_along_axis(scores[hard], candidates[hard], 1)
            winner = fusion.fuse(first, self._evidence(rows[hard], scores[hard], self.settings.k))
            predictions[hard] = candidates[hard, winner]
        else:
            hard = below_batch(scores, tasks, batch_size, self.settings.alpha)
            answers = self._choose(rows[hard], _best(scores[hard], self.settings.k))
            predictions[hard] = np.where(answers == NO_ANSWER, predictions[hard], answers)
        return Decisions(predictions, hard, candidates)

    def _evidence(self, rows: np.ndarray, scores: np.ndarray, k: int) -> np.ndarray:
        """System 2's view of each image's k best classes."""
        k = min(k, scores.shape[1])
        if not self.oracle.model.kind.can_score:
            return EXACT_ANSWER * (ranked(scores, k) == self._choose(rows, _best(scores, k))[:, None])
        evidence = np.zeros((len(rows), k))
        for target, values in zip(evidence, self._score(rows, _best(scores, max(k, NAMES_SCORED))), strict=True):
            target[:] = (values + [min(values)] * k)[:k]  # a small task has fewer candidates; the rest cannot win
        return evidence

    def _choose(self, rows: np.ndarray, offered: list[np.ndarray]) -> np.ndarray:
        """The class that System 2 names among those offered. A model that cannot generate names its best score."""
        if self.oracle.model.kind.can_generate:
            names = [[self.names[label] for label in labels] for labels in offered]
            answers = self.oracle.generate(rows.tolist(), [question(some) for some in names])
            picks = [read_answer(text, some) for text, some in zip(answers, names, strict=True)]
        else:
            picks = [int(np.argmax(values)) for values in self._score(rows, offered)]
        return np.array([p if p == NO_ANSWER else labels[p] for p, labels in zip(picks, offered, strict=True)], int)

    def _score(self, rows: np.ndarray, offered: list[np.ndarray]) -> list[list[float]]:
        return self.oracle.score(rows.tolist(), [[self.names[label] for label in labels] for labels in offered])


def _best(scores: np.ndarray, count: int) -> list[np.ndarray]:
    return [best[np.isfinite(row[best])] for row, best in zip(scores, ranked(scores, count), strict=True)]
