"""Finding a method or a back end by name: ours, an entry point, or an import path."""

import pkgutil
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from icl_ray.errors import UserError, cause, nearest


@cache
def _entry_points(group: str) -> dict[str, str]:
    return {point.name.lower(): point.value for point in entry_points(group=group)}


def available(group: str, built_in: dict[str, str]) -> dict[str, str]:
    """Import paths by name."""
    return _entry_points(group) | built_in


def resolve(key: str, name: str, paths: dict[str, str], base: type) -> Any:
    """The subclass of `base` that the setting `key` names, by one of `paths` or as `package.module:Class`."""
    path = name if ":" in name else paths.get(name)
    if path is None:
        raise UserError(f"unknown {key} {name!r}; {nearest(name, paths)}")
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import {key}={path} ({cause(error)})") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{key}={path} is not a subclass of {base.__module__}.{base.__name__}")
    return found


def normal_name(name: str) -> str:
    return name if ":" in name else name.strip().lower().replace("_", "-")
