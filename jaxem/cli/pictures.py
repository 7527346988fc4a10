"""What --plot draws. This module imports matplotlib, so it is imported only for that flag."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxem
from jaxem import plot
from jaxem.cli.fitted import Fitted
from jaxem.cli.tables import Table
from jaxem.core import trees
from jaxem.plot.data import MOST_ROWS
from jaxem.storage.files import replacing

Panel = Callable[..., Any]


def of_fit(path: Path, fitted: Fitted, table: Table, result: jaxem.Result, choice: jaxem.Selection | None) -> None:
    panels: list[Panel] = [*_of_data(fitted, table), _of_components(fitted), partial(plot.convergence, result)]
    _draw(path, panels + ([] if choice is None else [partial(plot.selection, choice)]))


def of_model(path: Path, fitted: Fitted) -> None:
    _draw(path, [_of_components(fitted)])


def of_race(path: Path, race: jaxem.Comparison) -> None:
    _draw(path, [partial(plot.comparison, race, by=by) for by in ("passes", "seconds")])


def _of_components(fitted: Fitted) -> Panel:
    return _named(plot.profiles, fitted, levels=[column.get("levels") for column in fitted.features])


def _of_data(fitted: Fitted, table: Table) -> list[Panel]:
    numeric = fitted.profile.numeric
    if fitted.model.sequential:
        return [_named(plot.states, fitted, table.x, column=(numeric or [0])[0])]
    if not numeric:
        return []
    # Thinned while reading, since rows picked from all over a memory map would bring all its pages into memory.
    rng, share = np.random.default_rng(0), MOST_ROWS / len(table.x)
    picks = [trees.take(chunk, rng.random(len(chunk["data"])) < share) for chunk in table.chunks()]
    rows = jax.tree.map(lambda *parts: np.concatenate(parts), *picks)
    draw = plot.clusters if len(numeric) > 1 else partial(plot.density, column=numeric[0])
    return [_named(draw, fitted, rows["data"], weights=rows.get("weights"))]


def _named(draw: Panel, fitted: Fitted, *data: Any, **options: Any) -> Panel:
    names = [column["name"] for column in fitted.features]
    return partial(draw, fitted.model, fitted.params, *data, names=names, classes=fitted.classes, **options)


def _draw(path: Path, panels: list[Panel]) -> None:
    across, down = min(2, len(panels)), -(-len(panels) // 2)
    figure = Figure(figsize=(6.4 * across, 4.8 * down), layout="constrained")
    # Subfigures, so that one panel's long labels do not squeeze its neighbours.
    for panel, part in zip(panels, figure.subfigures(down, across, squeeze=False).flat, strict=False):
        panel(ax=part.add_subplot())
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi=120)
