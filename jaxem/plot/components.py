"""The components, from the parameters alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxem.analysis.profiles import profile
from jaxem.core.model import Model
from jaxem.plot.style import column_names, component_legend, literal, palette, prepare

MOST_TICKS = 40


def profiles(
    model: Model,
    params: Any,
    *,
    names: Sequence[str] | None = None,
    levels: Sequence[Sequence[Any] | None] | None = None,
    classes: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One line for each component, through its mean in each column and its probability of each category.

    Unless all are probabilities, each column's means are scaled so that 0 and 1 lie a deviation beyond the outermost.

    Args:
        names: Of the columns.
        levels: For each column, the names of its categories, or None.
        classes: The components' names.
    """
    summary = profile(model, params)
    if summary is None:
        raise TypeError("The parameters of this model give no mean for each column.")
    mean, deviation, names = summary.mean, summary.deviation, column_names(names, summary.mean.shape[1])
    scaled = bool(summary.numeric) and not hasattr(params[-1], "probs")
    if scaled:
        low, high = (mean - deviation).min(0), (mean + deviation).max(0)
        span = np.where(high > low, high - low, 1)
        mean, deviation = (mean - low) / span, deviation / span
    ticks, values, bars = [], [], []
    for column, name in enumerate(names):
        if (probabilities := summary.categories.get(column)) is not None:
            texts = (levels[column] if levels else None) or range(probabilities.shape[1])
            ticks += [f"{name} = {literal(text)}" for text in texts]
            values += list(probabilities.T)
            bars += list(0 * probabilities.T)
        else:
            ticks.append(f"{name} ({low[column]:.4g} to {high[column]:.4g})" if scaled else name)
            values.append(mean[:, column])
            bars.append(deviation[:, column] * scaled)
    meanings = ["mean ± deviation, within the range named"] * scaled + ["probability"] * (
        not scaled or bool(summary.categories)
    )
    ax, few = prepare(ax, ", or\n".join(meanings)), len(ticks) <= MOST_TICKS
    shifts = np.linspace(-0.15, 0.15, model.n_components + 2)[1:-1] * scaled  # So that bars do not hide each other.
    for own, bar, shift, color in zip(
        np.transpose(values), np.transpose(bars), shifts, palette(len(mean)), strict=True
    ):
        places = np.arange(len(ticks)) + shift
        ax.plot(own, places, color=color, linewidth=1, marker="o" if few else "", markersize=5)
        ax.hlines(places, own - bar, own + bar, colors=[color], alpha=0.4 if few else 0.1, linewidth=3)
    every = -(-len(ticks) // MOST_TICKS)
    ax.set_yticks(range(0, len(ticks), every), ticks[::every])
    ax.set_ylim(len(ticks) - 0.5, -0.5)
    component_legend(ax, model.n_components, classes)
    return ax
