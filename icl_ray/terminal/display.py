"""Progress on standard error: live bars in a terminal, plain lines elsewhere."""

import time
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Self

from rich import progress as bars
from rich.console import Console

from icl_ray.layout import Result
from icl_ray.progress import DETAILS, Progress

LINE_SECONDS = 15
_RUNS = "Runs"


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            bars.TimeRemainingColumn(),
            console=self.console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=600,
            redirect_stdout=False,
            disable=not self.console.is_terminal,
        )
        self._ids: dict[object, bars.TaskID] = {}
        self._names: Sequence[str] = ()
        self._ended = self._total = 0
        self._printed = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.stop()

    def note(self, text: str) -> None:
        self.console.print(text, style="dim", soft_wrap=True)

    def progress(self, stage: str, done: int, total: int, key: object = None) -> None:
        key = stage if key is None else key
        if key not in self._ids:
            self._ids[key] = self._bars.add_task(stage, total=total, completed=done)
        task = next(task for task in self._bars.tasks if task.id == self._ids[key])
        if (stage, done, total) == (task.description, task.completed, task.total):
            return
        if done < task.completed or stage != task.description:
            self._bars.reset(task.id, completed=done, total=total, description=stage)
        self._bars.update(task.id, completed=done, total=total)
        if not self.console.is_terminal and time.monotonic() - self._printed > LINE_SECONDS:
            left = f", {timedelta(seconds=round(task.time_remaining))} left" if task.time_remaining else ""
            self.note(f"{stage}: {done}/{total}{left}")
            self._printed = time.monotonic()

    def expect(self, names: Sequence[str], finished: int) -> None:
        """The jobs that are about to run, and the number that need not."""
        self._names, self._ended, self._total = names, finished, len(names) + finished
        if self._total > 1:
            self.note(f"{self._total} runs, {finished} of them finished before")
            self.progress(_RUNS, finished, self._total)
        elif finished:
            self.note("This run has finished before; --force trains it again")

    def job(self, index: int) -> Progress:
        return partial(self._job_line, index) if self._total > 1 else self.progress

    def ended(self, index: int, result: Result) -> None:
        if self._total > 1:
            if index in self._ids:
                self._bars.remove_task(self._ids.pop(index))
            self._ended += 1
            outcome = result["error"] or f"Class-IL {result['class_il']:.2f}"
            self.note(f"[{self._ended}/{self._total}] {self._names[index]}: {outcome}")
            self._printed = time.monotonic()
            self.progress(_RUNS, self._ended, self._total)

    def _job_line(self, index: int, stage: str, done: int, total: int) -> None:
        if stage not in DETAILS and done < total:
            self.progress(f"{self._names[index]}: {stage.lower()}", done, total, key=index)
