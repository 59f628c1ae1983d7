"""The System 2 pool on Ray Serve: starting one, finding one, and asking it."""

import logging
import re
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Self

import ray
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from ray import serve
from ray.serve.exceptions import RayServeException

from icl_ray.cluster.connection import PATIENCE, import_path, nodes
from icl_ray.cluster.replica import Replica
from icl_ray.errors import UserError, cause
from icl_ray.settings import Settings
from icl_ray.system2.answers import BATCH, Question
from icl_ray.system2.backends import Model

PREFIX = "system2-"
IN_FLIGHT = 64
"""Questions that one evaluator keeps open."""

_QUIET = {"log_level": "ERROR", "enable_access_log": False}


class PoolSettings(Settings):
    min_replicas: NonNegativeInt = 1
    """With 0 an idle pool frees its resources, and the next question wakes it."""
    max_replicas: PositiveInt = 1
    """The pool grows towards this while questions queue."""
    idle_seconds: PositiveFloat = 600
    """Before replicas are taken away."""
    cpu: NonNegativeInt = 0
    """Cores reserved for a replica. With 0 it reserves none and shares all of its node's."""
    gpu: NonNegativeFloat | None = None
    """GPUs for a replica: a fraction, or several. By default one, or a quarter if the cluster has only one."""
    batch_size: PositiveInt = BATCH
    """Questions answered together."""
    queue: PositiveInt = 256
    """Waiting questions from one caller, beyond which it is told to slow down."""
    http_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Serve HTTP on this port."""
    http_host: str = "127.0.0.1"
    """The HTTP endpoint has no authentication, so leave it on loopback unless the network is yours."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas is above max_replicas")
        if self.gpu and self.gpu > 1 and not self.gpu.is_integer():
            raise ValueError("gpu must be a whole number above 1")
        return self


def applications() -> dict[str, Any]:
    logging.getLogger("ray.serve").setLevel(logging.CRITICAL)
    return {name: app for name, app in serve.status().applications.items() if name.startswith(PREFIX)}


def details() -> dict[str, Any]:
    """Of the running Ray Serve, which has no public call for its routes and HTTP options."""
    return serve.context._get_global_client().get_serve_details()


def shared_name(model: Model) -> str:
    """It holds the model's identity, so a run can only ever reach the model that it named."""
    return f"{PREFIX}{re.sub(r'[^A-Za-z0-9.]+', '-', Path(model.model).name)}-{model.identity[:16]}"


def deploy(name: str, model: Model, settings: PoolSettings) -> None:
    gpu = settings.gpu
    if gpu is None:
        gpu = 0 if model.device == "cpu" else 1 if ray.cluster_resources().get("GPU", 0) > 1 else 0.25
    sizes = [node["Resources"] for node in nodes()]
    if settings.min_replicas and not any(s.get("CPU", 0) >= settings.cpu and s.get("GPU", 0) >= gpu for s in sizes):
        raise UserError(f"no node has the {settings.cpu} CPUs and {gpu:g} GPUs of one replica")
    http = {"host": settings.http_host, "port": settings.http_port}
    where = (
        {"proxy_location": "HeadOnly", "http_options": http} if settings.http_port else {"proxy_location": "Disabled"}
    )
    serve.start(logging_config=_QUIET, **where)
    if settings.http_port and (serving := details()).get("proxy_location") == "Disabled":
        raise UserError("Ray Serve is already running here without HTTP; run `icl-ray serve down` first")
    if settings.http_port and (port := serving["http_options"]["port"]) != settings.http_port:
        raise UserError(f"Ray Serve is already listening on port {port}; use that as pool.http_port")
    deployment = serve.deployment(
        Replica,
        ray_actor_options={"num_cpus": settings.cpu, "num_gpus": gpu},
        max_ongoing_requests=2 * settings.batch_size,  # it caps the batch; one more batch waits at the replica
        max_queued_requests=settings.queue,
        health_check_period_s=2,
        graceful_shutdown_wait_loop_s=0.1,
        logging_config=_QUIET,
        autoscaling_config={
            "min_replicas": settings.min_replicas,
            "max_replicas": settings.max_replicas,
            "target_ongoing_requests": 2 * settings.batch_size,
            "upscale_delay_s": 5,
            "downscale_delay_s": settings.idle_seconds,
            "look_back_period_s": 12,
        },
    )
    app = deployment.bind(model.model_dump(), settings.cpu, settings.batch_size, import_path())
    target = serve.RunTarget(app, name, route_prefix=f"/{name}" if settings.http_port else None)
    serve.run_many([target], wait_for_applications_running=False)


def wake(name: str, timeout: float = PATIENCE) -> float:
    """Wait until a replica is running, and so holds its resources. Returns its GPUs."""
    return PoolClient(name, timeout).call("ping", [()])[0]


def reserve(name: str, timeout: float) -> float:
    """As `wake`, but a pool that does not come is left for each run to report: System 1 can do without it."""
    with suppress(RuntimeError, TimeoutError):
        return wake(name, timeout)
    return 0


def nudge(name: str) -> None:
    """Count as traffic, so that the pool does not give its resources away while runs may still need it."""
    with suppress(RayServeException):
        serve.get_app_handle(name).ping.remote()


@contextmanager
def pool_for(model: Model) -> Iterator[str]:
    """The name of the running pool for this model, or else of a private one that ends with the block."""
    if (name := shared_name(model)) in applications():
        yield name
        return
    name += f"-private-{uuid.uuid4().hex[:6]}"
    gpus = int(ray.cluster_resources().get("GPU", 0)) if model.device == "cuda" else 0
    deploy(name, model, PoolSettings(min_replicas=0, max_replicas=max(1, gpus // 4)))
    try:
        yield name
    finally:
        serve.delete(name, _blocking=False)


class PoolClient:
    """Asks the pool. Questions whose replica died, or that met a full queue, are sent again."""

    def __init__(self, name: str, timeout: float) -> None:
        self.name, self.timeout = name, timeout

    def __call__(self, questions: list[Question]) -> list[Any]:
        return self.call("ask", [(question,) for question in questions])

    def call(self, method: str, requests: list[tuple[Any, ...]]) -> list[Any]:
        todo, answers = deque(range(len(requests))), {}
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
