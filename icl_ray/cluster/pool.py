"""The System 2 pool on Ray Serve: starting one, and finding one."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Self

import ray
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from ray import serve

from icl_ray.cluster.connection import PATIENCE, beside_driver, import_path, nodes
from icl_ray.cluster.pool_client import PREFIX, Keeper, applications
from icl_ray.cluster.replica import Replica
from icl_ray.errors import UserError
from icl_ray.settings import Settings
from icl_ray.system2.answers import BATCH
from icl_ray.system2.backends import Model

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


@contextmanager
def awake(name: str, timeout: float = PATIENCE) -> Iterator[float]:
    """Within the block a replica is running, and so holds its resources. Yields its GPUs."""
    keeper = ray.remote(Keeper).options(**beside_driver()).remote()
    try:
        try:
            gpus = ray.get(keeper.wake.remote(name, timeout))
        except ray.exceptions.RayTaskError as error:
            raise ConnectionError(str(error.cause)) from None
        keeper.keep_awake.remote(name)
        yield gpus
    finally:
        ray.kill(keeper)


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
