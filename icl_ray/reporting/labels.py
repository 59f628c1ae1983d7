"""Naming runs by what sets them apart, and writing a figure over seeds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mean, stdev
from typing import Any

REPLICATES = ("seed", "stream.seed", "stream.listed")
"""Runs that differ only in these are averaged, as papers average over seeds and over listed class orders."""

_UNNAMED = ("method.name", "method.preset", "experiment", "backbone.revision", "system2.revision", *REPLICATES)


def comparable(config: Mapping[str, Any]) -> dict[str, Any]:
    """A listed class order counts as one kind of order, and which list it is as a replicate."""
    listed = isinstance(order := config["stream.order"], list)
    return {**config, "stream.order": "listed" if listed else order, "stream.listed": order if listed else None}


def distinguish(configs: Sequence[Mapping[str, Any]], unnamed: Sequence[str] = ()) -> list[str]:
    """Each configuration's method, and the settings in which it differs from others of that method and preset."""
    values: dict[tuple[Any, ...], set[str]] = defaultdict(set)

    def slots(config: Mapping[str, Any]) -> dict[str, tuple[Any, ...]]:
        method = (config["method.name"], config["method.preset"])
        keys = (key for key in config if key not in _UNNAMED and key not in unnamed)
        return {
            key: (
                *method,
                key,
                config["system2.model"] if key.startswith("system2.") and key != "system2.model" else "",
            )
            for key in keys
        }

    for config in configs:
        for key, slot in slots(config).items():
            values[slot].add(repr(config[key]))
    labels = []
    for config in configs:
        name = config["method.name"] + (f" ({config['method.preset']})" if config["method.preset"] else "")
        varying = [key for key, slot in slots(config).items() if len(values[slot]) > 1]
        if "system2.model" in varying:
            varying.remove("system2.model")
            name += f" + {short(config['system2.model'])}" if config["system2.model"] else ""
        labels.append(", ".join([name, *(f"{key.removeprefix('method.')}={short(config[key])}" for key in varying)]))
    return labels


def as_words(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={short(value)}" for key, value in settings.items())


def short(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "none" if value is None else str(value).rpartition("/")[2]


def deviation(values: Sequence[float]) -> float:
    """Of a sample; 0 for a single value."""
    return stdev(values) if len(values) > 1 else 0


def mean_and_deviation(values: Sequence[float]) -> str:
    if not values:
        return "–"
    return f"{mean(values):.2f}" + (f" ± {stdev(values):.2f}" if len(values) > 1 else "")
