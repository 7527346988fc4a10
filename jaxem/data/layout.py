"""Laying an `Input` out in tables. Rows that cost about the same share one, so that little work goes to padding."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxem.core.model import Model
from jaxem.core.numbers import float_type
from jaxem.core.trees import is_traced
from jaxem.data.arrays import library, narrowed
from jaxem.data.input import Input
from jaxem.data.table import Table

MAX_ROWS = 2**31 - 2**20
"""Row numbers, and those of the padding after them, are 32-bit integers."""

TABLE_COST = 2**22
"""What one more table is taken to cost, in rows × `row_cost`: each has a program of its own to compile."""


def lay_out(model: Model, given: Input, split_gaps: bool = True, steady: bool = False) -> tuple[Table, ...]:
    """Tables whose arrays are still where the user had them. `steady` ones come in few shapes, whatever the rows."""
    if len(given.values) > MAX_ROWS:
        raise ValueError(f"data has {len(given.values):,} rows, but one array may have at most {MAX_ROWS:,}.")
    weights = None if given.weights is None else given.weights.astype(float_type())
    given = given._replace(weights=weights, labels=None if given.labels is None else given.labels.astype(np.int32))
    values, gaps = narrowed(given.values), _count_gaps(model, given)
    whole = Table(values, given.weights, given.labels, gaps=None if gaps is None else int(np.max(gaps)))
    if given.layout is not None:
        return _by_length(model, given, whole, steady)
    if whole.gaps and split_gaps and not steady:
        return _by_gaps(model, given, whole, gaps)
    return (_with_filler(whole),)


def ceilings(
    sizes: np.ndarray, cost: Callable[[np.ndarray], np.ndarray], overhead: float, factor: float = 1
) -> np.ndarray:
    """The sizes to round `sizes` up to, so that their total cost, with an `overhead` for each one used, is least."""
    distinct, counts = np.unique(sizes, return_counts=True)
    last = np.flatnonzero(np.diff(np.floor(16 * np.log1p(distinct)), append=np.inf))  # Those within 6% count as one.
    candidates, below = distinct[last], np.r_[0, np.cumsum(counts)[last]]
    costs = np.asarray(cost(candidates), float)
    overhead = factor * max(overhead, 0.08 * np.diff(below) @ costs)
    plans: list[tuple[float, list[int]]] = [(0.0, [])]
    for end, size in enumerate(candidates, 1):
        totals = [plan[0] + (below[end] - below[start]) * costs[end - 1] for start, plan in enumerate(plans)]
        plans.append((min(totals) + overhead, [*plans[int(np.argmin(totals))][1], size]))
    return np.array(plans[-1][1])


def _count_gaps(model: Model, given: Input) -> Any:
    """The missing values in each row or step that counts: 0 if none has any, and None where `jit` hides them."""
    values = given.values
    if given.sparse or not (model.support().takes_gaps and jnp.issubdtype(values.dtype, jnp.floating)):
        return 0
    if is_traced(values):
        return None
    with np.errstate(invalid="ignore"):
        if not np.isnan(values.max()):
            return 0
    gaps = np.array(library(values).isnan(values).sum(1, dtype=np.int32))
    if given.sequential:  # A step that is wholly missing is not scored at all.
        gaps[gaps == given.n_columns] = 0
    if given.weights is None or is_traced((given.weights, given.layout)):
        return gaps
    return gaps * given.counted()


def _by_gaps(model: Model, given: Input, whole: Table, gaps: np.ndarray) -> tuple[Table, ...]:
    limits = ceilings(gaps, model.support().gap_cost, TABLE_COST / model.row_cost(given.n_columns))
    if len(limits) == 1 or is_traced(whole):
        return (_with_filler(whole),)
    places = np.searchsorted(limits, gaps)
    if given.weights is not None:
        places[~given.counted()] = -1
    groups = [(int(limit), np.flatnonzero(places == place).astype(np.int32)) for place, limit in enumerate(limits)]
    return tuple(
        dataclasses.replace(jax.tree.map(lambda leaf, rows=rows: leaf[rows], whole), numbers=rows, gaps=limit)
        for limit, rows in groups
        if len(rows)
    )


def _by_length(model: Model, given: Input, flat: Table, steady: bool) -> tuple[Table, ...]:
    assert given.layout is not None
    lengths, starts = given.layout.lengths, given.layout.starts

    def table(rows: np.ndarray, span: int) -> Table:
        everything = len(rows) == len(lengths)
        own = (lengths if everything else lengths[rows]).astype(np.int32)

        def spread(values: Any) -> Any:
            if everything and len(values) == len(rows) * span:
                return values.reshape(len(rows), span, *values.shape[1:])
            values = values if len(values) else np.zeros((1, 2), values.dtype)
            return values[np.minimum(starts[rows, None] + np.arange(span), len(values) - 1)]

        weights = None if given.weights is None else given.weights[rows]
        numbers: Any = None if everything else rows.astype(np.int32)
        if given.sparse:
            real = np.arange(span) < own[:, None]
            real = real if weights is None or is_traced(weights) else real & (np.asarray(weights) > 0)[:, None]
            labels = None if given.labels is None else given.labels[rows]
            entries: Any = np.where(real[:, :, None], spread(flat.x), 0)
            return Table(entries, weights, labels, numbers, columns=given.n_columns)
        labels = None if given.labels is None else spread(given.labels)
        return Table(spread(flat.x), weights, labels, numbers, filler, own, gaps=flat.gaps)

    filler = None if given.sparse else _typical_step(given, flat.x)
    if given.layout.span is not None:
        return (table(np.arange(len(lengths)), given.layout.span),)
    if given.sparse:
        spans = ceilings(np.maximum(lengths, 1), lambda entries: entries, TABLE_COST / 8 / model.n_components)
    else:
        spans = ceilings(lengths, model.length_cost, TABLE_COST / model.row_cost(given.n_columns), model.compile_cost)
    spans = np.unique([_rung(span) for span in spans]) if steady else spans
    places = np.searchsorted(spans, lengths)
    tables = [table(np.flatnonzero(places == place), int(spans[place])) for place in np.unique(places)]
    return tuple(padded(each, _rung(each.n_rows)) if steady else each for each in tables)


def _rung(size: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16 and so on."""
    step = 2 ** max(0, int(size).bit_length() - 2)
    return -(-int(size) // step) * step


def padded(table: Table, n_rows: int) -> Table:
    """With rows of weight 0, which copy the last one."""
    extra = n_rows - table.n_rows
    weights = np.ones(table.n_rows, float_type()) if table.weights is None else table.weights

    def pad(leaf: Any) -> Any:
        return library(leaf).pad(leaf, [(0, extra)] + [(0, 0)] * (leaf.ndim - 1), mode="edge") if extra else leaf

    longer = jax.tree.map(pad, dataclasses.replace(table, weights=None, filler=None))
    return dataclasses.replace(longer, weights=library(weights).pad(weights, (0, extra)), filler=table.filler)


def _with_filler(table: Table) -> Table:
    if table.weights is None:
        return table
    arrays = library(table.x, table.weights)
    return dataclasses.replace(table, filler=arrays.asarray(table.x)[arrays.argmax(table.weights)][None])


def _typical_step(given: Input, steps: Any) -> Any:
    """One that is real and observed, in a sequence that has weight."""
    assert given.layout is not None
    lengths, span = given.layout.lengths, given.layout.span
    arrays = library(steps, given.weights, lengths)
    usable = ~arrays.isnan(steps).all(1)
    if span is not None:
        usable &= (arrays.arange(span)[None] < lengths[:, None]).ravel()
    if given.weights is not None:
        usable &= (given.weights > 0)[np.repeat(np.arange(len(lengths)), span or lengths)]
    return arrays.asarray(steps)[usable.argmax()][None]
