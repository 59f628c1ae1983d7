"""The methods that can be named."""

from typing import Any

from icl_ray.methods.base import Method
from icl_ray.plugins import available, resolve

_BUILT_IN = {
    "icl": "icl:ICL",
}


def method_paths() -> dict[str, str]:
    return available("icl_ray.methods", {name: f"icl_ray.methods.{path}" for name, path in _BUILT_IN.items()})


def find_method(name: str) -> type[Method[Any]]:
    return resolve("method.name", name, method_paths(), Method)
