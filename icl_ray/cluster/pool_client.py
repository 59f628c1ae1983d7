"""Asking the pool. Only workers do: a handle's threads would outlive a driver's connection."""

import logging
import time
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import ray
from ray import serve
from ray.serve.exceptions import RayServeException

from icl_ray.errors import cause

if TYPE_CHECKING:
    from icl_ray.system2.answers import Question

PREFIX = "system2-"
IN_FLIGHT = 64
"""Questions that one evaluator keeps open."""


def applications() -> dict[str, Any]:
    logging.getLogger("ray.serve").setLevel(logging.CRITICAL)
    return {name: app for name, app in serve.status().applications.items() if name.startswith(PREFIX)}


class PoolClient:
    """Asks the pool. Questions whose replica died, or that met a full queue, are sent again."""

    def __init__(self, name: str, timeout: float) -> None:
        self.name, self.timeout = name, timeout

    def __call__(self, questions: list["Question"]) -> list[Any]:
        return self.call("ask", [(question,) for question in questions])

    def call(self, method: str, requests: list[tuple[Any, ...]]) -> list[Any]:
        todo = deque(range(len(requests)))
        answers: dict[int, Any] = {}
        sent: deque[tuple[int, Any]] = deque()
        heard = time.monotonic()
        while len(answers) < len(requests):
            try:
                remote = getattr(serve.get_app_handle(self.name), method).remote if todo else None
                while remote and todo and len(sent) < IN_FLIGHT:
                    sent.append((todo[0], remote(*requests[todo[0]])))
                    todo.popleft()
                answers[sent[0][0]] = sent[0][1].result(timeout_s=min(2, self.timeout))
                sent.popleft()
                heard = time.monotonic()
                continue
            except TimeoutError:
                pass
            except (RayServeException, ray.exceptions.RayError) as error:
                if isinstance(error, ray.exceptions.RayTaskError) and not isinstance(error.cause, RayServeException):
                    raise RuntimeError(cause(error.cause)) from None
                if sent:
                    todo.append(sent.popleft()[0])
                time.sleep(0.1)
            self._check(time.monotonic() - heard)
        return [answers[index] for index in range(len(requests))]

    def _check(self, silence: float) -> None:
        app = applications().get(self.name) if silence > 2 else None
        for deployment in app.deployments.values() if app else ():
            if "failed to start" in deployment.message:
                raise RuntimeError(f"the model did not load: {deployment.message.strip().splitlines()[-1]}")
        if silence > self.timeout:
            raise TimeoutError(f"the pool was silent for {self.timeout:g} s")


class Keeper:
    """An actor that wakes a pool, and then counts as traffic so that the pool keeps its resources."""

    def wake(self, name: str, timeout: float) -> float:
        """Returns the GPUs that a replica holds, once one is running."""
        return PoolClient(name, timeout).call("ping", [()])[0]

    def keep_awake(self, name: str) -> None:
        while True:
            with suppress(RayServeException):
                serve.get_app_handle(name).ping.remote()
            time.sleep(5)
