"""`icl-ray serve`: the pool that outlives runs."""

from pathlib import Path
from typing import Any

from ray import serve

from icl_ray.cluster.connection import Cluster, local_head
from icl_ray.cluster.head import other_jobs, start_head, stop_head
from icl_ray.cluster.pool import PoolSettings, awake, deploy, details, shared_name
from icl_ray.cluster.pool_client import applications
from icl_ray.errors import UserError
from icl_ray.files import shipped
from icl_ray.models.weights import SMALL_MLLM
from icl_ray.settings import Settings, Source, gather, validate
from icl_ray.system2.backends import ModelSettings, describe_model


class ServeConfig(Settings):
    system2: ModelSettings
    pool: PoolSettings = PoolSettings()


def read_serve_config(*sources: Source) -> ServeConfig:
    """A source may also name a file of `serve/`, as `gpu` or `serve/gpu.yaml`."""
    presets = {name: path for path in shipped("serve").glob("*.yaml") for name in (path.stem, f"serve/{path.name}")}
    found = (presets.get(s, s) if isinstance(s, str) and not Path(s).is_file() else s for s in sources)
    config = validate(ServeConfig, {"system2.model": SMALL_MLLM} | gather(*found))
    if not config.system2.model:
        raise UserError("a pool needs a system2.model")
    return config


def serve_up(*sources: Source) -> list[dict[str, Any]]:
    """Start a pool, unless that model's is running, and return `serve_status()`."""
    config = read_serve_config(*sources)
    with Cluster() as cluster:
        model = describe_model(config.system2, cluster.pick)
        if not cluster.remote:
            start_head()
        cluster.connect()
        if (name := shared_name(model)) not in applications():
            deploy(name, model, config.pool)
            try:
                if config.pool.min_replicas:
                    cluster.enter_context(awake(name))
            except ConnectionError as error:
                serve.delete(name)
                raise UserError(f"the pool did not start: {error}") from None
        return _status()


def serve_status() -> list[dict[str, Any]]:
    with Cluster() as cluster:
        if not (cluster.remote or local_head()):
            return []
        cluster.connect()
        return _status()


def serve_down() -> list[str]:
    """Stop every pool, and return their names. This machine's shared head stops too, unless a job is using it."""
    with Cluster() as cluster:
        head = None if cluster.remote else local_head()
        if not (cluster.remote or head):
            return []
        cluster.connect()
        for name in (names := list(applications())):
            serve.delete(name)
        idle = head and not other_jobs(head["dashboard"])
    if idle:
        stop_head()
    return names


def _status() -> list[dict[str, Any]]:
    pools = []
    for name, app in applications().items():
        states = [item for deployment in app.deployments.values() for item in deployment.replica_states.items()]
        replicas = sum(count for state, count in states if state == "RUNNING")
        pools.append({"name": name, "status": app.status.value, "replicas": replicas, "url": _url(name)})
    return pools


def _url(name: str) -> str | None:
    serving = details()
    route, http = serving["applications"][name]["route_prefix"], serving["http_options"]
    return f"http://{http['host']}:{http['port']}{route}" if route else None
