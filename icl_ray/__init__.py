"""Continual-learning experiments on Ray. Names are imported on first use, so that `icl-ray --help` is quick."""

import importlib
from typing import Any

_HOMES = {
    "run": "api",
    "list_methods": "api",
    "grid": "studies.grids",
    "prepare": "studies.grids",
    "sweep": "studies.sweeps",
    "serve_up": "cluster.service",
    "serve_status": "cluster.service",
    "serve_down": "cluster.service",
    "load": "trained",
    "report": "reporting.page",
    "runs": "reporting.frame",
    "UserError": "errors",
    "IncompleteRun": "errors",
    "RunFailed": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'icl_ray' has no attribute {name!r}")
    return getattr(importlib.import_module(f"icl_ray.{_HOMES[name]}"), name)
