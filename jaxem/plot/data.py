"""The data, coloured by what a fit makes of it."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse

from jaxem.analysis.profiles import profile
from jaxem.core.model import Model
from jaxem.data.arrays import as_rows
from jaxem.fitting.inference import impute, log_prob, posterior
from jaxem.plot.style import column_names, component_legend, palette, prepare

MOST_ROWS = 20_000
"""Of more, a random sample is drawn."""
RADIUS = np.sqrt(-2 * np.log(0.1))
"""In deviations. An ellipse of this radius holds 90% of a Gaussian in a plane."""


def clusters(
    model: Model,
    params: Any,
    data: Any,
    *,
    columns: Sequence[int] | None = None,
    weights: Any = None,
    names: Sequence[str] | None = None,
    classes: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Rows in a blend of their components' colours, and for each component the ellipse that holds 90% of a Gaussian.

    Args:
        columns: Two to draw, or more to standardize and project on the plane where the components differ most.
            The default is all that hold numbers.
        weights: Of the rows, which set the areas of their dots.
        names: Of the data's columns. The default is those of a data frame.
        classes: The components' names.
    """
    (x, weights), names, summary = _thinned(model, data, weights), _names(data, names), profile(model, params)
    if columns is None:
        columns = range(x.shape[1]) if summary is None else summary.numeric
    columns = list(columns)
    if len(columns) < 2:
        raise ValueError("clusters needs two columns of numbers. For one there is density, and for none profiles.")
    colors, probabilities = palette(model.n_components), np.asarray(posterior(model, params, x))
    blends = np.clip(probabilities @ colors, 0, 1)
    directions, titles = np.zeros((x.shape[1], 2)), [names[column] for column in columns]
    if len(columns) == 2:
        directions[columns], origin, points = np.eye(2), np.zeros(2), x[:, columns]
    else:
        values = (np.asarray(impute(model, params, x)) if np.isnan(x).any() else x)[:, columns]
        directions[columns] = _telling_directions(values, probabilities * weights[:, None])
        titles = [f"projection {n} of {len(columns)} standardized columns" for n in (1, 2)]
        origin = np.average(values, 0, weights) @ directions[columns]
        points = values @ directions[columns] - origin
    ax = prepare(ax, *titles)
    areas = np.clip(8000 / len(x), 2, 20) * weights / weights.mean()
    ax.scatter(points[:, 0], points[:, 1], s=areas, c=blends, alpha=0.7, linewidths=0, rasterized=len(x) > 2000)
    if summary is not None:
        means, covariances = summary.along(directions)
        for mean, covariance, color in zip(means - origin, covariances, colors, strict=True):
            ax.add_patch(_ellipse(mean, covariance, 0.75 * color))
        ax.plot(*(means - origin).T, "k+")
    component_legend(ax, model.n_components, classes)
    return ax


def density(
    model: Model,
    params: Any,
    data: Any,
    *,
    column: int = 0,
    weights: Any = None,
    names: Sequence[str] | None = None,
    classes: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A histogram of one `column`, under the mixture's density there and each component's part of it.

    The other arguments are those of `clusters`.
    """
    if model.hard:
        raise TypeError(f"{type(model).__name__} has no density.")
    (x, weights), names, support = _thinned(model, data, weights), _names(data, names), model.support()
    seen = ~np.isnan(x[:, column])
    values = x[seen, column]
    low, high = values.min(), values.max()
    # A family that refuses the points between the values is one of counts.
    between = np.full((1, x.shape[1]), np.nan)
    between[0, column] = np.floor(high) + 0.5
    counts = not np.asarray(support.admits(jnp.asarray(between)))[0, column]
    grid = np.linspace(low, high, 512)
    grid = np.unique(grid.round()) if counts else grid
    rows = np.full((len(grid), x.shape[1]), np.nan)  # With the other columns missing, a row's density is a marginal.
    rows[:, column] = grid
    total = np.exp(np.asarray(log_prob(model, params, rows)))
    ax = prepare(ax, names[column], "probability" if counts else "density")
    ax.hist(values, _edges(values).tolist(), weights=weights[seen], density=True, color="0.87")
    marker = "." if counts and len(grid) < 100 else ""
    for share, color in zip(np.asarray(posterior(model, params, rows)).T, palette(model.n_components), strict=True):
        ax.plot(grid, share * total, color=color, marker=marker, linewidth=2)
    ax.plot(grid, total, color="black", linewidth=1, linestyle="--")
    component_legend(ax, model.n_components, classes)
    return ax


def states(
    model: Model,
    params: Any,
    sequence: Any,
    *,
    column: int = 0,
    names: Sequence[str] | None = None,
    classes: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One `column` of one `sequence`, over bands whose heights are the probabilities of an HMM's states at each step.

    The other arguments are those of `clusters`.
    """
    if not model.sequential:
        raise TypeError(f"states draws an HMM, not a {type(model).__name__}.")
    x = np.asarray(as_rows(sequence, "sequence"))
    probabilities = np.asarray(posterior(model, params, [x])[0])
    # Steps that would share a pixel are averaged.
    edges = np.unique(np.linspace(0, len(x), 2001).astype(int))
    heights = np.add.reduceat(probabilities, edges[:-1]) / np.diff(edges)[:, None]
    ax = prepare(ax, "step", _names(sequence, names)[column])
    ax.plot(x[:, column], color="black", linewidth=0.8, marker="." if len(x) <= 200 else "", rasterized=len(x) > 2000)
    limits = ax.get_ylim()
    ax.stackplot(
        edges - 0.5,
        np.vstack([heights, heights[-1:]]).T,
        colors=palette(model.n_components).tolist(),
        alpha=0.35,
        step="post",
        linewidth=0,
        transform=ax.get_xaxis_transform(),
    )
    ax.set(xlim=(-0.5, len(x) - 0.5), ylim=limits)
    component_legend(ax, model.n_components, classes)
    return ax


def _thinned(model: Model, data: Any, weights: Any) -> tuple[np.ndarray, np.ndarray]:
    if model.sequential or model.support().n_responses:
        raise TypeError("This picture is of independent rows. An HMM has states, and a regression has no picture.")
    x = as_rows(data)
    rows = np.arange(len(x)) if weights is None else np.flatnonzero(np.asarray(weights) > 0)
    if len(rows) > MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_ROWS, replace=False))
    return np.asarray(x[rows], float), np.ones(len(rows)) if weights is None else np.asarray(weights, float)[rows]


def _names(data: Any, names: Sequence[str] | None) -> list[str]:
    return column_names(getattr(data, "columns", None) if names is None else names, as_rows(data).shape[1])


def _edges(values: np.ndarray) -> np.ndarray:
    """Of a histogram. Over whole numbers, bins of a fractional width would be tall and short by turns."""
    n_bins = int(np.clip(1.5 * np.sqrt(len(values)), 10, 100))
    if np.any(values % 1):
        return np.histogram_bin_edges(values, n_bins)
    width = max(1, np.ptp(values) // n_bins)
    return np.arange(values.min() - 0.5, values.max() + width, width)


def _telling_directions(x: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The two along which the components' means differ most, as (columns, 2). `shares` is (rows, components).

    The data's own principal components would go to a column of noise, so they only settle what the means leave open.
    """
    weights, sizes = shares.sum(1), np.maximum(shares.sum(0), np.finfo(float).tiny)
    centered = x - np.average(x, 0, weights)
    deviations = np.where(np.ptp(x, 0) > 0, np.sqrt(np.average(centered**2, 0, weights)), 1)
    between, overall = shares.T @ centered / np.sqrt(sizes)[:, None], np.sqrt(weights)[:, None] * centered
    directions = np.linalg.svd(np.vstack([between, 0.01 * overall]) / deviations, full_matrices=False)[2]
    return (directions[:2] / deviations).T


def _ellipse(center: np.ndarray, covariance: np.ndarray, color: np.ndarray) -> Ellipse:
    variances, axes = np.linalg.eigh(covariance)
    width, height = 2 * RADIUS * np.sqrt(np.maximum(variances, 0))
    angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
    return Ellipse(tuple(center), width, height, angle=angle, fill=False, edgecolor=color, linewidth=1.5)
