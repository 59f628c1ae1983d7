"""Figures of accuracy: matrices, forgetting curves, and the effect of swept settings."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations, islice
from statistics import mean
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from icl_ray.reporting.frame import Group
from icl_ray.reporting.heatmap import heat_map, matrix_figure, square
from icl_ray.reporting.labels import REPLICATES, deviation, distinguish, short

MOST_OF_A_KIND, MOST_LINES = 6, 10
_SYMBOLS = {"method.kappa": "κ", "method.lambda": "λ", "method.delta": "δ", "system2.k": "K", "stream.tasks": "Tasks"}
_MARKERS = "osD^v<>PXh"


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure


def canvas(x: str, y: str) -> Axes:
    axes = Figure(figsize=(5.6, 4.2), layout="constrained").subplots()
    axes.set_xlabel(x)
    axes.set_ylabel(y)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def finish(axes: Axes) -> Any:
    """The figure, with its legend below the axes."""
    handles, labels = axes.get_legend_handles_labels()
    columns = max(1, min(4, 64 // (max(map(len, labels)) + 4)))
    labels = [fill(label, 80) for label in labels]
    axes.figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=8)
    return axes.figure


def best_first(groups: Iterable[Group]) -> list[Group]:
    """The best of each method first, so that a limited number shows as many methods as it can."""
    ranked = sorted((group for group in groups if group.finished), key=lambda group: -mean(group.values("class_il")))
    leaders = {group.config["method.name"]: id(group) for group in reversed(ranked)}
    return sorted(ranked, key=lambda group: id(group) not in leaders.values())


def matrices(groups: list[Group], titles: dict[str, str]) -> Iterator[Plot]:
    for group in best_first(groups)[:MOST_OF_A_KIND]:
        average = np.mean([square(result["matrix"]) for result in group.results], 0).tolist()
        caption = f"System 1's Class-IL on {titles[group.problem]}; mean of {len(group.results)} seed(s)."
        yield Plot("matrix", caption, matrix_figure(average, fill(group.label, 64)))


def forgetting_curves(groups: list[Group], titles: dict[str, str]) -> Iterator[Plot]:
    for problem, title in islice(titles.items(), MOST_OF_A_KIND // 2):
        shown = best_first(group for group in groups if group.problem == problem)[:MOST_LINES]
        for matrix, name in {"class_il": "Class-IL", "task_il": "Task-IL"}.items() if shown else ():
            axes = canvas("Tasks learned", f"{name} accuracy (%)")
            for group, marker in zip(shown, _MARKERS, strict=False):
                curves = np.array([[mean(row or [np.nan]) for row in r["matrices"][matrix]] for r in group.results])
                tasks, middle, spread = (
                    np.arange(curves.shape[1]) + 1,
                    curves.mean(0),
                    curves.std(0, ddof=len(curves) > 1),
                )
                axes.plot(tasks, middle, marker=marker, markersize=4, label=group.label)
                axes.fill_between(tasks, middle - spread, middle + spread, alpha=0.15)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            yield Plot(
                f"curve-{name.lower()}", f"System 1's {name} on {title}; bands span the seeds' deviation.", finish(axes)
            )


def swept(groups: list[Group], titles: dict[str, str]) -> Iterator[Plot]:
    """Heat maps over two settings, and curves over one, among runs that agree in all else."""
    groups = [group for group in groups if group.finished]
    values: dict[tuple[str, str], set[float]] = {}
    for group in groups:
        for key, value in group.config.items():
            if type(value) in (int, float) and key not in (*REPLICATES, "data.images", "code", "data.fingerprint"):
                values.setdefault((group.config["method.name"], key), set()).add(value)
    keys = sorted(
        {key for (_, key), found in values.items() if len(found) > 1}, key=lambda key: (key not in _SYMBOLS, key)
    )
    keys = keys[:MOST_OF_A_KIND]
    maps = (_heat(pair, some, titles) for pair in combinations(keys, 2) for some in _slices(groups, pair))
    yield from islice(maps, MOST_OF_A_KIND)
    for key in keys:
        yield _curve(key, [group for group in groups if len(values.get((group.config["method.name"], key), ())) > 1])


def _slices(groups: list[Group], keys: tuple[str, ...]) -> list[list[Group]]:
    found: dict[str, list[Group]] = {}
    for group in groups:
        if all(type(group.config.get(key)) in (int, float) for key in keys):
            data = ("data.images", "data.fingerprint") if any(key.startswith("data.") for key in keys) else ()
            found.setdefault(group.key((*keys, *data)), []).append(group)
    return [some for some in found.values() if all(len({group.config[key] for group in some}) > 1 for key in keys)]


def _heat(keys: tuple[str, str], groups: list[Group], titles: dict[str, str]) -> Plot:
    rows, columns = (sorted({group.config[key] for group in groups}) for key in keys)
    grid = np.full((len(rows), len(columns)), np.nan)
    for group in groups:
        grid[rows.index(group.config[keys[0]]), columns.index(group.config[keys[1]])] = mean(group.values("class_il"))
    names, config = (_SYMBOLS.get(keys[0], keys[0]), _SYMBOLS.get(keys[1], keys[1])), groups[0].config
    rest = [
        part for part in groups[0].label.split(", ") if not any(key.endswith(part.partition("=")[0]) for key in keys)
    ]
    figure = heat_map(grid, (list(map(short, rows)), list(map(short, columns))), names, fill(", ".join(rest), 64))
    where = config["data.title"] if "stream.tasks" in keys else titles[groups[0].problem]
    return Plot("heat-map", f"Final Class-IL over {names[0]} and {names[1]} on {where}.", figure)


def _curve(key: str, groups: list[Group]) -> Plot:
    name = _SYMBOLS.get(key, key)
    axes, lines = canvas(name, "Final Class-IL (%)"), _slices(groups, (key,))[:MOST_LINES]
    hidden = [key, "data.images", "data.fingerprint"]
    for some, label, marker in zip(lines, distinguish([s[0].config for s in lines], hidden), _MARKERS, strict=False):
        some = sorted(some, key=lambda group: group.config[key])
        x, y = [group.config[key] for group in some], [group.values("class_il") for group in some]
        line, *_ = axes.errorbar(x, list(map(mean, y)), list(map(deviation, y)), marker=marker, capsize=2, label=label)
        if key.startswith("system2."):
            alone = [mean(group.values("system1_class_il")) for group in some]
            axes.plot(x, alone, "--", color=line.get_color(), label=f"{label}: System 1")
    if not lines:  # a search moves several settings at once
        for split in {group.config["eval.split"] for group in groups}:
            some = [group for group in groups if group.config["eval.split"] == split and group.config[key] is not None]
            axes.scatter([g.config[key] for g in some], [mean(g.values("class_il")) for g in some], label=split)
    if all(type(group.config[key]) is int for group in groups):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return Plot(f"over-{key}", f"Final Class-IL over {name}; bars span the seeds' deviation.", finish(axes))
