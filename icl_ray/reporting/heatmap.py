"""Heat maps."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure


def heat_map(
    values: np.ndarray,
    labels: tuple[Sequence[str], Sequence[str]],
    names: tuple[str, str],
    title: str,
    limits: tuple[float, float] | None = None,
) -> Figure:
    """`labels` and `names` are those of the rows, then of the columns. NaN is left blank."""
    figure = Figure(figsize=(5.6, 4.6), dpi=110)
    axes = figure.add_axes((0.14, 0.12, 0.68, 0.78))
    low, high = limits or (np.nanmin(values), np.nanmax(values))
    image = axes.imshow(values, vmin=low, vmax=high, cmap="viridis", aspect="auto")
    figure.colorbar(image, figure.add_axes((0.85, 0.12, 0.03, 0.78)), label="Accuracy (%)")
    for axis, ticks, name in zip((axes.yaxis, axes.xaxis), labels, names, strict=True):
        every = -(-len(ticks) // 12)
        axis.set_ticks(range(0, len(ticks), every), ticks[::every], parse_math=False)
        axis.set_label_text(name, parse_math=False)
    axes.set_title(title, fontsize=10, parse_math=False)
    if max(values.shape) <= 12:
        for row, column in np.argwhere(~np.isnan(values)):
            colour = "black" if values[row, column] > (low + high) / 2 else "white"
            axes.text(column, row, f"{values[row, column]:.1f}", ha="center", va="center", color=colour, size=7.5)
    return figure


def square(matrix: Sequence[Sequence[float] | None]) -> np.ndarray:
    """An accuracy matrix with NaN where nothing was measured."""
    return np.array([[*(row or []), *[np.nan] * (len(matrix) - len(row or []))] for row in matrix])


def matrix_figure(matrix: Sequence[Sequence[float] | None], title: str) -> Figure:
    tasks = [str(task + 1) for task in range(len(matrix))]
    return heat_map(square(matrix), (tasks, tasks), ("After task", "Tested on task"), title, (0, 100))
