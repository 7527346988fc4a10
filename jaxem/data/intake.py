"""From what users pass to an `Input`, refusing whatever has the wrong type or shape."""

from typing import Any

import numpy as np

from jaxem.core.checks import check_shape
from jaxem.core.model import Model, check_model
from jaxem.core.numbers import float_type, largest_value
from jaxem.core.trees import is_traced
from jaxem.data.arrays import as_numbers, as_rows, library
from jaxem.data.input import Input, layout_of
from jaxem.data.sequences import Sequences, as_sequences


class Streamed:
    """Data that comes in chunks, each of which is taken in by itself."""


def take_in(model: Model, data: Any, weights: Any = None, labels: Any = None, first_row: int = 0) -> Input:
    check_model(model)
    given = (_pair if model.support().n_responses else _single)(model, data)._replace(first_row=first_row)
    if weights is not None:
        weights = _per_row("weights", weights, given)
        if not is_traced(weights):
            _check_weights(weights, first_row)
    if labels is not None:
        if given.layout is not None and given.sequential:
            labels = _per_step("labels", as_sequences(labels, "labels", step_axes=0), given.layout).reshape(-1)
            check_shape("labels", labels, given.values.shape[:1], "the data's steps")
        else:
            labels = _per_row("labels", labels, given)
        if not is_traced(labels):
            _check_labels(labels, model.n_components, given)
    return given._replace(weights=weights, labels=labels)


def _single(model: Model, data: Any, name: str = "data", step_axes: int = 1) -> Input:
    if isinstance(data, Streamed):
        raise TypeError("This function needs its data in memory, not as a Stream.")
    if hasattr(data, "tocsr"):
        return _sparse(model, data)
    if not model.sequential:
        if isinstance(data, Sequences):
            raise TypeError(f"{type(model).__name__} takes rows, not Sequences. Pass their values, or use an HMM.")
        rows = as_rows(data, name)
        return Input(rows, rows.shape[1])
    sequences = as_sequences(data, name, step_axes)
    steps = as_rows(sequences.values, f"Each sequence of {name}")
    return Input(steps, steps.shape[1], sequences.holding(None))


def _pair(model: Model, data: Any) -> Input:
    n_responses = model.support().n_responses
    if not isinstance(data, tuple) or len(data) != 2:
        raise TypeError(f"This model takes its data as a pair (x, y), not as {type(data).__name__}.")
    x = _single(model, data[0], "x")
    y = _single(model, data[1], "y", step_axes=int(x.n_rows == 1))
    if x.layout is not None and y.layout is not None:
        _per_step("y", y.layout, x.layout)
    check_shape("y", y.values, (len(x.values), n_responses), f"{len(x.values)} rows of {n_responses} response(s)")
    values = library(x.values, y.values).concatenate([x.values, y.values], axis=1)
    return x._replace(values=values, n_columns=values.shape[1])


def _sparse(model: Model, matrix: Any) -> Input:
    if not model.support().takes_sparse or model.sequential:
        raise TypeError("Only a Mixture of Multinomial takes a sparse matrix. For this model, pass matrix.toarray().")
    if len(matrix.shape) != 2 or 0 in matrix.shape or matrix.shape[1] > 2**24:
        raise ValueError(f"A sparse matrix needs rows, and from 1 to {2**24:,} columns, not the shape {matrix.shape}.")
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    entries = np.stack([matrix.indices, as_numbers("data", matrix.data)], axis=1, dtype=float_type())
    layout = layout_of(np.diff(matrix.indptr).astype(np.int64))
    return Input(entries, matrix.shape[1], layout, sparse=True)


def _per_row(name: str, values: Any, given: Input) -> Any:
    values = as_numbers(name, values)
    check_shape(name, values, (given.n_rows,), f"{given.n_rows} {'sequences' if given.sequential else 'rows'}")
    return values


def _per_step(name: str, sequences: Sequences, layout: Sequences) -> Any:
    alike = len(sequences) == len(layout) and sequences.span == layout.span
    if not alike or not (is_traced(layout.lengths) or np.array_equal(sequences.lengths, layout.lengths)):
        raise ValueError(f"{name} must be sequences of the same lengths as the data's.")
    return sequences.values


def _check_weights(weights: Any, first_row: int) -> None:
    weights = np.asarray(weights)
    least, most = float(weights.min()), float(weights.max())
    if not (least >= 0 and most < np.inf):
        row = int(np.argmax(~(np.isfinite(weights) & (weights >= 0))))
        raise ValueError(f"weights must be finite and not negative, but row {first_row + row} has {weights[row]}.")
    if most > 0 and not 1 / largest_value() <= most <= largest_value():
        raise ValueError(f"The largest weight, {most:g}, is too extreme for {float_type()}; rescale them.")


def _check_labels(labels: Any, n_components: int, given: Input) -> None:
    for start in range(0, len(labels), 2**22):  # They may be a memory map.
        bad = ~np.isin(np.asarray(labels[start : start + 2**22]), np.arange(-1, n_components))
        if bad.any():
            position = start + int(bad.argmax())
            where = given.place(position) if given.sequential else f"row {given.first_row + position}"
            raise ValueError(
                f"labels must be components from 0 to {n_components - 1}, or -1 where unknown, but {where} has "
                f"{labels[position]}."
            )
