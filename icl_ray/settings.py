"""The base of all typed settings, and how they are read from YAML files and `key=value` words."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from icl_ray.errors import UserError, cause, nearest

Flat = dict[str, Any]
"""Settings by dotted key, such as `{"method.buffer": 200}`."""

Source = str | Path | Mapping[str, Any] | None
"""A YAML file, a `key=value` word, or a mapping with nested or dotted keys."""

UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        serialize_by_alias=True,
    )


S = TypeVar("S", bound=Settings)


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text, so that the setting's type decides what `1e-4`, `010` or `no` means."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"duplicate key {key.value!r}", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: str | Path) -> dict[str, Any]:
    try:
        content = yaml.load(Path(path).expanduser().read_bytes(), _Loader)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            raise UserError(f"{path}, line {error.problem_mark.line + 1}: {error.problem}") from None
        raise UserError(f"{path} is not YAML text in UTF-8 ({cause(error)})") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no `key: value` lines")
    return content


def _read_word(word: str) -> Flat:
    key, _, text = word.partition("=")
    if text not in ("", "null") and not text.startswith(("[", "{")):
        return {key.strip(): text}
    try:
        return {key.strip(): yaml.load(text, _Loader)}
    except yaml.YAMLError:
        raise UserError(f"cannot read the value in {word!r}; write a list as [a, b]") from None


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def flatten(tree: Mapping[str, Any]) -> Flat:
    flat: Flat = {}
    for key, value in _leaves(tree):
        if key in flat:
            raise UserError(f"duplicate key {key!r}: it is given both nested and dotted")
        flat[key] = value
    return flat


def gather(*sources: Source) -> Flat:
    """Merge sources; later ones win."""
    flat: Flat = {}
    for source in sources:
        if isinstance(source, str) and "=" in source and not os.path.isfile(source):  # noqa: PTH113 (never raises)
            source = _read_word(source)
        elif isinstance(source, str | Path):
            source = read_yaml(source)
        flat |= flatten(source or {})
    return flat


def keys_of(model: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        key, kind = prefix + (field.alias or name), field.annotation
        keys += keys_of(kind, f"{key}.") if isinstance(kind, type) and issubclass(kind, BaseModel) else [key]
    return keys


def check_keys(keys: Iterable[str], valid: list[str], method: str = "") -> None:
    for key in keys:
        if key not in valid:
            same_leaf = [name for name in valid if name.rpartition(".")[2] == key.rpartition(".")[2]]
            owner = f" for {method}" if method and key.startswith("method.") else ""
            raise UserError(f"unknown setting {key!r}{owner}; {nearest(key, same_leaf or valid)}")


def validate(model: type[S], flat: Flat, prefix: str = "") -> S:
    """Build settings from dotted keys that start with `prefix`, or name the first thing that is wrong."""
    check_keys(flat, keys_of(model, prefix))
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *parents, leaf = key.removeprefix(prefix).split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        where, message = prefix + ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        key = next((key for key in flat if f"{where}.".startswith(f"{key}.")), "")
        subject = f"{key}={flat[key]}" if key and not key.endswith("url") else key or where.rstrip(".")
        raise UserError(f"{subject}: {message}" if subject else message) from None
