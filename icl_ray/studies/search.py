"""What a sweep tries next: the points of a full grid, or Optuna's suggestions. Both survive a kill."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optuna
from optuna import distributions
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from icl_ray.errors import UserError
from icl_ray.settings import Flat

Trial = tuple[int, Flat]


class FullGrid:
    """It keeps no record of its own: a trial that has finished is found again by its identity."""

    def __init__(self, points: list[Flat]) -> None:
        self.points = points

    def earlier(self) -> list[Flat]:
        return []

    def trials(self) -> Iterator[Trial]:
        return enumerate(self.points)

    def tell(self, number: int, value: float | None) -> None:
        """Nothing depends on it."""


class Optuna:
    """TPE over ranges, in a journal file, which works on a network file system."""

    def __init__(self, space: Flat, trials: int, folder: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.ranges, self.total = {key: distribution(key, *value) for key, value in space.items()}, trials
        storage = JournalStorage(JournalFileBackend(str(folder / "study.journal")))
        self.study = optuna.create_study(storage=storage, study_name="sweep", direction="maximize", load_if_exists=True)
        self.study.sampler = optuna.samplers.TPESampler(seed=len(self.study.trials), constant_liar=True)

    def earlier(self) -> list[Flat]:
        return [trial.params for trial in self.study.get_trials(states=[TrialState.COMPLETE])]

    def trials(self) -> Iterator[Trial]:
        """Those that were cut off, then new ones."""
        for cut in self.study.get_trials(states=[TrialState.RUNNING]):
            if cut.params.keys() == self.ranges.keys():
                yield cut.number, cut.params
            else:
                self.study.tell(cut.number, state=TrialState.FAIL)
        while len(self.study.get_trials(deepcopy=False)) < self.total:
            trial = self.study.ask(self.ranges)
            yield trial.number, trial.params

    def tell(self, number: int, value: float | None) -> None:
        """None for a trial that failed or was stopped early, which TPE then counts among the bad ones."""
        self.study.tell(number, value, TrialState.PRUNED if value is None else TrialState.COMPLETE)


def distribution(key: str, kind: str, values: Any) -> Any:
    try:
        if not isinstance(values, list) or any(isinstance(value, list | dict) for value in values):
            raise ValueError("it needs a list of plain values")
        if kind == "choice":
            return distributions.CategoricalDistribution(values)
        low, high = values
        if kind == "int":
            return distributions.IntDistribution(int(low), int(high))
        return distributions.FloatDistribution(float(low), float(high), log=kind == "log")
    except (TypeError, ValueError) as error:
        form = "[a, b, ...] or one of {uniform: [low, high]}, {log: [low, high]}, {int: [low, high]}"
        raise UserError(f"space.{key} must be {form}: {error}") from None


def corners(space: Flat) -> list[Flat]:
    """Points that between them hold every choice and both ends of every range, for checking."""
    values = {}
    for key, (kind, given) in space.items():
        found = distribution(key, kind, given)
        values[key] = list(found.choices) if kind == "choice" else [found.low, found.high]
    first = {key: options[0] for key, options in values.items()}
    return [first | {key: option} for key, options in values.items() for option in options]
