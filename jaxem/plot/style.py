"""What the pictures share, so that a component has the same colour in all of them."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

MOST_IN_A_LEGEND = 12


def prepare(ax: Axes | None, xlabel: str = "", ylabel: str = "") -> Axes:
    if ax is None:
        from matplotlib import pyplot  # Those who bring their own axes need no backend.

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax


def palette(n: int) -> np.ndarray:
    """As (n, 3). Beyond ten, steps of the golden ratio keep colours with near numbers far apart."""
    colors = (
        matplotlib.colormaps["tab10"](range(n)) if n <= 10 else matplotlib.colormaps["turbo"](np.arange(n) * 0.618 % 1)
    )
    return colors[:, :3]


def literal(text: Any) -> str:
    """matplotlib would read what stands between two dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def column_names(given: Sequence[str] | None, n_columns: int) -> list[str]:
    if given is not None and len(given) != n_columns:
        raise ValueError(f"There are {len(given)} names for {n_columns} columns.")
    return [f"column {n}" for n in range(n_columns)] if given is None else list(map(literal, given))


def component_legend(ax: Axes, n_components: int, classes: Sequence[Any] | None) -> None:
    """Above the axes, where it hides nothing."""
    if classes is not None and len(classes) != n_components:
        raise ValueError(f"There are {len(classes)} classes for {n_components} components.")
    if n_components <= MOST_IN_A_LEGEND:
        ax.legend(
            [Patch(color=color) for color in palette(n_components)],
            map(literal, range(n_components) if classes is None else classes),
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=6 if classes is None else 3,
            frameon=False,
            handlelength=0.8,
            borderpad=0,
        )
