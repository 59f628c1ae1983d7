"""System 2's part in a run: it follows the task loop, and keeps its own matrices."""

import threading
import time
from concurrent.futures import CancelledError, Future
from dataclasses import asdict, dataclass
from queue import SimpleQueue
from typing import Any

import numpy as np

from icl_ray.progress import Progress
from icl_ray.system2.answers import Ask, Oracle
from icl_ray.system2.backends import Model
from icl_ray.system2.deciding import Decider, Decisions
from icl_ray.system2.prompts import NO_ANSWER
from icl_ray.system2.routing import Fusion
from icl_ray.system2.settings import System2Settings
from icl_ray.training.evaluation import load_arrays
from icl_ray.training.metrics import accuracy_by_task, task_of, within_task
from icl_ray.training.plan import Training


@dataclass(frozen=True)
class Consulted:
    """The outcome after one task."""

    rows: dict[str, list[float]]
    class_il: Decisions
    task_il: Decisions
    facts: dict[str, Any]


class Consultation:
    def __init__(
        self, training: Training, settings: System2Settings, model: Model, ask: Ask, progress: Progress, overlap: bool
    ) -> None:
        """With `overlap`, questions go out while later tasks train. A model in this process must wait its turn."""
        self.training, self.settings, self.progress = training, settings, progress
        self.oracle = Oracle(model, ask, training.stream.catalog, self._report)
        self.decider = Decider(settings, self.oracle, training.stream.class_names)
        self.seconds, self.closed = 0.0, False
        self._queue: SimpleQueue[int | None] = SimpleQueue()
        self._outcome: Future[dict[int, Consulted]] = Future()
        self._thread = threading.Thread(target=self._work, daemon=True) if overlap else None
        if self._thread:
            self._thread.start()

    def evaluated(self, task: int) -> None:
        last = task + 1 == len(self.training.stream.tasks)
        if last or (self.settings.when == "every" and not self.training.learner.method.offline):
            self._queue.put(task)

    def finish(self) -> dict[int, Consulted]:
        """Wait for every answer. Raises whatever kept System 2 from giving one."""
        self._queue.put(None)
        if not self._thread:
            self._work()
        return self._outcome.result()

    def close(self) -> None:
        self.closed = True
        self._queue.put(None)

    def _report(self, stage: str, done: int, total: int) -> None:
        if self.closed:
            raise CancelledError
        self.progress(stage, done, total)

    def _work(self) -> None:
        try:
            self._outcome.set_result({task: self._consult(task) for task in iter(self._queue.get, None)})
        except Exception as error:
            self._outcome.set_exception(error)

    def _consult(self, task: int) -> Consulted:
        started, stream = time.perf_counter(), self.training.stream
        arrays, tasks = load_arrays(self.training.folder, task), stream.tasks[: task + 1]
        test, held = (split.of(range(tasks[-1].stop)) for split in (stream.test, stream.calibration))
        scores, labels = arrays["test"], test.labels
        own_task = np.isfinite(within_task(scores, labels, tasks))
        fusion: Fusion | None = None
        if self.settings.rule == "fuse":
            fusion = self.decider.calibrate(arrays["calibration"], held.rows, held.labels)
            self.decider.ask_together(scores, test.rows, fusion, own_task)
        common = (scores, test.rows, fusion, task_of(labels, tasks), self.training.eval_batch_size)
        class_il = self.decider.decide(*common)
        task_il = self.decider.decide(*common, allowed=own_task)
        before, after, hard = scores.argmax(1) == labels, class_il.predictions == labels, class_il.hard
        reachable = np.where(hard, (class_il.candidates == labels[:, None]).any(1), before)
        facts = {
            "fusion": asdict(fusion) if fusion else None,
            "escalated": 100 * float(hard.mean()),
            "fixed": int((after & ~before).sum()),
            "broken": int((before & ~after).sum()),
            "ceiling": float(np.mean(accuracy_by_task(reachable, labels, tasks))),
        }
        if self.settings.rule == "alone":
            silent = class_il.predictions == NO_ANSWER
            rates = {"accuracy_rate": after, "error_rate": ~after & ~silent, "no_answer_rate": silent}
            facts |= {"ceiling": 100.0} | {name: 100 * float(mask.mean()) for name, mask in rates.items()}
        rows = {
            name: accuracy_by_task(decisions.predictions == labels, labels, tasks)
            for name, decisions in {"class_il": class_il, "task_il": task_il}.items()
        }
        self.seconds += time.perf_counter() - started
        return Consulted(rows, class_il, task_il, facts)
