"""Reading a grid or sweep file, and expanding its axes into the settings of runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

from icl_ray.config import RunConfig, make_config, method_keys, spell_out
from icl_ray.errors import UserError
from icl_ray.models.weights import PAPER_VIT, SMALL_VIT, VIT_21K
from icl_ray.settings import Flat, Source, check_keys, flatten, gather, keys_of

MAX_RUNS = 10_000

Axis = list[Flat]
"""Each point of an axis is a bundle of settings."""


@dataclass
class Design:
    base: Flat = field(default_factory=dict)
    axes: dict[str, Axis] = field(default_factory=dict)
    overrides: Flat = field(default_factory=dict)
    """From the sources after the first. They win over axes too."""
    exclusions: list[Flat] = field(default_factory=list)
    space: Flat = field(default_factory=dict)
    sweep: Flat = field(default_factory=dict)
    laptop: bool = False

    def points(self, names: Sequence[str]) -> list[Flat]:
        """Every combination of those axes."""
        if (count := prod(len(axis) for axis in self.axes.values())) > MAX_RUNS:
            raise UserError(f"the grid has {count:,} combinations, and the limit is {MAX_RUNS:,}")
        combinations = product(*(self.axes[name] for name in names))
        return [{key: value for bundle in bundles for key, value in bundle.items()} for bundles in combinations]

    def check_keys(self) -> None:
        """A setting must belong to a run, or to at least one of the methods."""
        bundles = [self.base, self.overrides, *(bundle for axis in self.axes.values() for bundle in axis)]
        methods = {(self.base | point | self.overrides).get("method.name") for point in self.points(list(self.axes))}
        valid = keys_of(RunConfig) + [key for name in methods for key in method_keys({"method.name": name})]
        check_keys([key for bundle in [*bundles, *self.exclusions, self.space] for key in bundle], valid)

    def config(self, point: Flat) -> RunConfig | None:
        """The run at a point, or None if it is excluded. Settings that its method does not have are passed over."""
        given = self.base | point | self.overrides
        own = method_keys(given)
        given = {key: value for key, value in given.items() if key in own or not key.startswith("method.")}
        config = make_config(given)
        if self.laptop:
            config = make_config(given | _scaled_down(config) | {k: v for k, v in self.overrides.items() if k in given})
        flat = config.flat()
        if any(all(key in flat and _same(flat[key], value) for key, value in rule.items()) for rule in self.exclusions):
            return None
        return config


def read_design(sources: Sequence[Source], laptop: bool = False) -> Design:
    design = Design(laptop=laptop)
    for index, source in enumerate(sources):
        plain = {}
        for key, value in gather(source).items():
            section, _, rest = key.partition(".")
            if section == "grid":
                design.axes[rest] = _axis(rest, value)
                design.overrides.pop(rest, None)
            elif section == "space":
                name, _, kind = rest.rpartition(".")
                name, kind = (name, kind) if kind in ("uniform", "log", "int", "choice") else (rest, "choice")
                design.space[name] = (kind, value)
            elif section == "sweep":
                design.sweep[key] = value
            elif key == "exclude":
                design.exclusions = _axis(key, value, bundles_only=True)
            else:
                plain[key] = value
        (design.overrides if index else design.base).update(spell_out(plain))
    design.space = {key: value for key, value in design.space.items() if key not in design.overrides}
    if laptop and "seed" in design.axes:
        design.axes["seed"] = design.axes["seed"][:1]
    design.check_keys()
    return design


def _axis(name: str, values: Any, bundles_only: bool = False) -> Axis:
    values = values if isinstance(values, list) else [values]
    if not name or not values or (bundles_only and not all(isinstance(value, Mapping) and value for value in values)):
        example = "a list of `{key: value}` mappings" if bundles_only else "keys with lists of values, none empty"
        raise UserError(f"{'exclude' if bundles_only else f'grid.{name}'.rstrip('.')} must hold {example}")
    sections = RunConfig.model_fields.keys() - keys_of(RunConfig)
    bundles = []
    for value in values:
        bundle = flatten(value) if isinstance(value, Mapping) else {name: value}
        if name in sections and isinstance(value, Mapping):  # `method: [{name: er}]` as well as `[{method.name: er}]`
            whole = {key for key in bundle if key.partition(".")[0] in RunConfig.model_fields}
            bundle = {key if key in whole else f"{name}.{key}": item for key, item in bundle.items()}
        bundles.append(spell_out(bundle))
    return bundles


def _same(value: Any, text: Any) -> bool:
    try:
        return float(value) == float(text)
    except (TypeError, ValueError):
        return str(value).lower() == str(text).lower()


def _scaled_down(config: RunConfig) -> Flat:
    flat = config.flat()
    small: Flat = {key: min(value, 2) for key, value in flat.items() if key.endswith("epochs")}
    small |= {"data.train_per_class": 20, "data.test_per_class": 5}
    if config.backbone.name in (PAPER_VIT, VIT_21K):
        small["backbone.name"] = SMALL_VIT
    elif not (config.backbone.pretrained and "/" in config.backbone.name):
        small["backbone.size"] = 32
    return small
