"""From what users pass to an `Input`, refusing whatever has the wrong type or shape."""

from typing import Any, NamedTuple

import numpy as np

from jaxem.core.checks import check_shape, check_type
from jaxem.core.model import Model
from jaxem.core.numbers import float_type, largest_value
from jaxem.core.trees import is_traced
from jaxem.data.arrays import as_numbers, as_rows, library
from jaxem.data.sequences import Sequences, as_sequences


class Input(NamedTuple):
    """The user's data, still in its own place and type."""

    values: Any
    """(rows, columns), (steps, columns) or, for a sparse matrix, a column and a value for each entry."""
    n_columns: int
    layout: Sequences | None = None
    """Which steps or entries belong to which row."""
    sparse: bool = False
    weights: Any = None
    labels: Any = None
    """One for each row or, for sequences, each step."""
    first_row: int = 0
    """The number of the first row, if this is a part of the data."""

    @property
    def n_rows(self) -> int:
        return len(self.values if self.layout is None else self.layout)

    @property
    def sequential(self) -> bool:
        return self.layout is not None and not self.sparse

    def counted(self) -> Any:
        """For each of `values`, whether its row has weight, or None if all have."""
        if self.weights is None:
            return None
        positive = np.asarray(self.weights) > 0
        return positive if self.layout is None else np.repeat(positive, self.layout.lengths)

    def place(self, position: int, column: int | None = None) -> str:
        """Where one of `values` is, in the user's terms."""
        row = position if self.layout is None else np.searchsorted(self.layout.starts, position, "right") - 1
        where = f"row {self.first_row + row}"
        if self.layout is not None and self.sparse:
            column = int(self.values[position, 0])
        elif self.layout is not None:
            where = f"sequence {self.first_row + row}, step {position - self.layout.starts[row]}"
        return where if column is None else f"{where}, column {column}"

    def part(self, start: int, stop: int) -> "Input":
        """The rows from `start` up to `stop`."""
        rows = within = slice(start, stop)
        layout = self.layout
        if layout is not None:
            first, lengths = layout.lengths[:start].sum(), layout.lengths[rows]
            within = slice(first, first + lengths.sum())
            layout = Sequences.tree_unflatten((None, None), (None, lengths))
        return self._replace(
            values=self.values[within],
            layout=layout,
            weights=None if self.weights is None else self.weights[rows],
            labels=None if self.labels is None else self.labels[within if self.sequential else rows],
            first_row=self.first_row + start,
        )


def take_in(model: Model, data: Any, weights: Any = None, labels: Any = None, first_row: int = 0) -> Input:
    check_type("model", model, Model, "a model such as jaxem.Mixture(jaxem.Gaussian(), 3)")
    given = (_pair if model.support().n_responses else _single)(model, data)._replace(first_row=first_row)
    if weights is not None:
        given = given._replace(weights=_as_weights(_per_row("weights", weights, given), first_row))
    if labels is not None:
        if given.layout is not None and given.sequential:
            labels = _per_step("labels", as_sequences(labels, "labels", step_axes=0), given.layout).reshape(-1)
            check_shape("labels", labels, given.values.shape[:1], "the data's steps")
        else:
            labels = _per_row("labels", labels, given)
        given = given._replace(labels=_as_labels(labels, model.n_components, given))
    return given


def _single(model: Model, data: Any, name: str = "data", step_axes: int = 1) -> Input:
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
    layout = Sequences.tree_unflatten((None, None), (None, np.diff(matrix.indptr).astype(np.int64)))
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


def _as_weights(weights: Any, first_row: int) -> Any:
    if not is_traced(weights):
        given = np.asarray(weights, float)
        bad = ~(np.isfinite(given) & (given >= 0))
        if bad.any():
            row = first_row + int(bad.argmax())
            raise ValueError(f"weights must be finite and not negative, but row {row} has {given[bad][0]}.")
        if given.any() and not 1 / largest_value() <= given.max() <= largest_value():
            raise ValueError(f"The largest weight, {given.max():g}, is too extreme for {float_type()}; rescale them.")
    return weights.astype(float_type())


def _as_labels(labels: Any, n_components: int, given: Input) -> Any:
    if not is_traced(labels):
        bad = ~np.isin(np.asarray(labels), np.arange(-1, n_components))
        if bad.any():
            where = given.place(int(bad.argmax())) if given.sequential else f"row {given.first_row + bad.argmax()}"
            raise ValueError(
                f"labels must be components from 0 to {n_components - 1}, or -1 where unknown, but {where} has "
                f"{labels[int(bad.argmax())]}."
            )
    return labels.astype(np.int32)
