"""Finding a Ray cluster, or starting a private one that talks to nobody and leaves nothing behind."""

import logging
import os
import secrets
import signal
import site
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from filelock import FileLock
from ray._private import auto_init_hook
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from icl_ray.errors import UserError, cause
from icl_ray.files import home, read_json

PATIENCE = 1200.0
"""Seconds to wait for resources that the cluster does not give: time enough for an autoscaler to add a node."""

_PASSED_ON = (
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S",
    "RAY_ENABLE_AUTO_CONNECT",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_HUB_OFFLINE",
    "HF_ENDPOINT",
)


class Cluster(ExitStack):
    """Connects on first use. In order: the caller's own Ray, `RAY_ADDRESS`, the local shared head, an embedded one."""

    def __init__(self) -> None:
        super().__init__()
        self.address = address if (address := os.environ.get("RAY_ADDRESS")) != "local" else None
        self.remote = bool(self.address) or ray.is_initialized()
        self.pools: dict[str, str] = {}
        """The names of the System 2 pools in use, by the model's identity."""

    def connect(self) -> None:
        if ray.is_initialized():
            return
        if self.address:
            self.enter_context(_attached(self.address))
        elif head := local_head():
            self.enter_context(_attached(head["address"], private_token()))
        else:
            self.enter_context(embedded())

    def pick(self, device: Any, precision: Any) -> tuple[str, str]:
        """The device and precision for this cluster's workers, which need not be like this machine."""
        from icl_ray.hardware import pick_here

        if not self.remote:
            return pick_here(device, precision)
        self.connect()
        device = device if device != "auto" else "cuda" if ray.cluster_resources().get("GPU") else "cpu"
        if precision != "auto":
            return device, precision
        probe = ray.remote(pick_here).options(num_cpus=0.001, num_gpus=0.001 * (device == "cuda"))
        try:
            return ray.get(probe.remote(device, precision), timeout=PATIENCE)
        except ray.exceptions.GetTimeoutError:
            raise UserError(f"the cluster gave no {device} worker in {PATIENCE / 60:.0f} minutes") from None
        except ray.exceptions.RayTaskError as error:
            raise UserError(f"the cluster's workers cannot use {device}: {cause(error.cause)}") from None

    def check_paths(self, paths: set[Path]) -> None:
        """Every node must see the files that this machine sees."""
        self.connect()
        if not self.remote:
            return
        task = ray.remote(lambda: [str(path) for path in paths if not path.exists()])
        asked = {
            node["NodeManagerHostname"] + f" ({node['NodeID'][:8]})": task.options(
                num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            ).remote()
            for node in nodes()
        }
        for node, answer in asked.items():
            if missing := ray.get(answer):
                raise UserError(f"node {node} cannot see {missing[0]}; data and ICL_RAY_HOME must be on shared storage")


def nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def beside_driver() -> dict[str, Any]:
    """Options for a helper actor that takes no CPU and does not die with a worker node."""
    node = ray.get_runtime_context().get_node_id()
    # Ray ignores a soft affinity of an actor without resources, and places it at random.
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def adopt_path(entries: list[str]) -> None:
    """Let a worker import the user's own modules from where the driver found them."""
    sys.path += [entry for entry in entries if entry not in sys.path]


def import_path() -> list[str]:
    return [str(Path(entry).resolve()) for entry in sys.path]


def local_head() -> dict[str, Any] | None:
    """The record of this machine's shared head, if it is running."""
    head = read_json(home() / "ray" / "head.json")
    with suppress(psutil.Error):
        if head and (process := psutil.Process(head["pid"])).create_time() == head["started"]:
            return head if process.status() != psutil.STATUS_ZOMBIE else None
    return None


def private_token() -> dict[str, str]:
    """Variables that point Ray at a token of our own, unless the user has named one."""
    if os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}:
        return {}
    path = home() / "ray" / "auth_token"
    with FileLock(path.with_suffix(".lock")):
        path.touch(mode=0o600)
        if not path.stat().st_size:
            path.write_text(secrets.token_hex(32))
    return {"RAY_AUTH_TOKEN_PATH": str(path)}


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


@contextmanager
def embedded(**options: Any) -> Iterator[None]:
    """A one-node cluster for as long as the block lasts."""
    # Ray's head asks cloud metadata addresses who it is unless it finds this file in its home.
    # Workers get the real home back.
    private = home() / "ray"
    private.mkdir(parents=True, exist_ok=True)
    with FileLock(private / "bootstrap.lock"):
        if not (bootstrap := private / "ray_bootstrap_config.yaml").is_file() or not bootstrap.stat().st_size:
            bootstrap.write_text("{}\n")
    real, before = {"HOME": str(Path.home())}, set(psutil.Process().children())
    head = {"HOME": str(private), "PYTHONUSERBASE": site.getuserbase(), "RAY_USAGE_STATS_ENABLED": "0"}
    options = {"address": "local", "object_store_memory": 512 * 2**20, "include_dashboard": False} | options
    with environment(private_token()):
        try:
            with environment(head):
                _connect(real, **options)
            yield
        finally:
            children = [child for child in psutil.Process().children() if child not in before and _is_ray(child)]
            started = [process for child in children for process in _family(child)]
            try:
                _disconnect()
            finally:
                for process in started:
                    with suppress(psutil.Error):
                        process.kill()
                psutil.wait_procs(started, timeout=0.5)


@contextmanager
def _attached(address: str, token: dict[str, str] | None = None) -> Iterator[None]:
    with environment(token or {}):
        try:
            _connect({}, address=address)
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise UserError(f"cannot attach to the Ray cluster at {address} ({cause(error)})") from None
        try:
            yield
        finally:
            _disconnect()


def _connect(variables: dict[str, str], **options: Any) -> None:
    """`variables` are for the workers."""
    variables = variables | {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    runtime, handler = {"env_vars": variables | {"ICL_RAY_HOME": str(home())}}, signal.getsignal(signal.SIGTERM)
    with warnings.catch_warnings(action="ignore"):
        ray.init(log_to_driver=False, logging_level=logging.CRITICAL, runtime_env=runtime, **options)
    if callable(handler) and signal.getsignal(signal.SIGTERM) is not handler:
        signal.signal(signal.SIGTERM, handler)


def _disconnect() -> None:
    # Ray may have been imported before this package could switch off its automatic start.
    auto_init_hook.enable_auto_connect = False
    ray.shutdown()


def _is_ray(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return any(str(Path(ray.__file__).parent) in word or word.startswith("ray") for word in process.cmdline())
    return False


def _family(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []
