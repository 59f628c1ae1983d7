"""The answer store: only questions that nobody has asked reach the model."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import isfinite
from typing import Any

from icl_ray.data.images import Catalog, decode
from icl_ray.files import fingerprint
from icl_ray.progress import Progress
from icl_ray.store import Store
from icl_ray.system2.backends import Backend, Model

BATCH = 8


@dataclass(frozen=True)
class Question:
    """An encoded image, with names to score or else a prompt to answer."""

    image: bytes
    names: tuple[str, ...] = ()
    prompt: str = ""


Ask = Callable[[list[Question]], list[Any]]
"""Gives a list of scores or a text for each question."""


def answer(backend: Backend, questions: Sequence[Question]) -> list[Any]:
    """One batch through a loaded model."""
    images = [decode(question.image, "the image") for question in questions]
    answers: dict[int, Any] = {}
    if rows := [row for row, question in enumerate(questions) if question.names]:
        answers |= zip(rows, backend.score([images[i] for i in rows], [questions[i].names for i in rows]), strict=True)
        if not all(isfinite(score) for scores in answers.values() for score in scores):
            raise FloatingPointError(
                f"{backend.spec.model} gave a score that is not finite; set system2.precision=fp32"
            )
    if rows := [row for row, question in enumerate(questions) if not question.names]:
        texts = backend.generate([images[i] for i in rows], [questions[i].prompt for i in rows])
        answers |= zip(rows, texts, strict=True)
    return [answers[row] for row in range(len(questions))]


class InProcess:
    """Asks a model that is loaded in this process, on the first question."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def backend(self) -> Backend:
        return self.model.kind(self.model)

    def __call__(self, questions: list[Question]) -> list[Any]:
        batches = (questions[start : start + BATCH] for start in range(0, len(questions), BATCH))
        return [reply for batch in batches for reply in answer(self.backend, batch)]


class Oracle:
    """A model behind the store. An entry is one name's score for one image, or one prompt's answer for it."""

    def __init__(self, model: Model, ask: Ask, catalog: Catalog, progress: Progress) -> None:
        self.model, self.ask, self.catalog, self.progress = model, ask, catalog, progress
        self.store = Store("answers", model.description(), model.model)
        self.wanted: set[str] = set()
        self.computed = 0

    def score(self, rows: Sequence[int], names: Sequence[Sequence[str]]) -> list[list[float]]:
        pairs = [(row, name) for row, some in zip(rows, names, strict=True) for name in some]

        def compute(todo: list[tuple[int, str]]) -> list[float]:
            images = groupby(todo, key=lambda pair: pair[0])
            questions = [Question(self.catalog.read(row), tuple(name for _, name in some)) for row, some in images]
            return [float(score) for scores in self.ask(questions) for score in scores]

        scores = iter(self._get("score", pairs, compute, BATCH * max(map(len, names), default=1)))
        return [[next(scores) for _ in some] for some in names]

    def generate(self, rows: Sequence[int], prompts: Sequence[str]) -> list[str]:
        def compute(todo: list[tuple[int, str]]) -> list[str]:
            return self.ask([Question(self.catalog.read(row), prompt=prompt) for row, prompt in todo])

        return self._get("generate", list(zip(rows, prompts, strict=True)), compute, BATCH)

    def _get(
        self, kind: str, pairs: list[tuple[int, str]], compute: Callable[[list[Any]], list[Any]], first_shard: int
    ) -> list[Any]:
        keys = [fingerprint(kind, self.catalog.hashes[row], text) for row, text in pairs]
        pair_of = dict(zip(keys, pairs, strict=True))
        self.wanted.update(keys)
        self.computed += self.store.fill(
            keys,
            lambda todo: [json.dumps(value).encode() for value in compute([pair_of[key] for key in todo])],
            first_shard,
            lambda done, total: self.progress("Asking System 2", done, total),
        )
        return [json.loads(bytes(self.store[key])) for key in keys]
