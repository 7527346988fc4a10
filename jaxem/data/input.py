"""The user's data before it is laid out on a device, and taking it apart by rows."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxem.data.sequences import Sequences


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
        """The rows from `start` up to `stop`, as a view."""
        rows = within = slice(start, stop)
        if self.layout is not None:
            first = self.layout.lengths[:start].sum()
            within = slice(first, first + self.layout.lengths[rows].sum())
        return self._select(rows, within)._replace(first_row=self.first_row + start)

    def take(self, rows: np.ndarray) -> "Input":
        return self._select(rows, rows if self.layout is None else self.layout.steps_of(rows))

    def map(self, function: Callable[[Any], Any]) -> "Input":
        """With `function` applied to the values, the weights and the labels."""
        arrays = {name: getattr(self, name) for name in ("values", "weights", "labels")}
        return self._replace(**{name: function(each) for name, each in arrays.items() if each is not None})

    def _select(self, rows: Any, within: Any) -> "Input":
        return self._replace(
            values=self.values[within],
            layout=None if self.layout is None else layout_of(self.layout.lengths[rows]),
            weights=None if self.weights is None else self.weights[rows],
            labels=None if self.labels is None else self.labels[within if self.sequential else rows],
        )


def layout_of(lengths: np.ndarray) -> Sequences:
    return Sequences.tree_unflatten((None, None), (None, lengths))


def join(parts: Sequence[Input]) -> Input:
    """On the host. Where only some have weights or labels, the others' rows count once and are unknown."""
    if len(parts) == 1:
        return parts[0]
    weights = labels = None
    if any(part.weights is not None for part in parts):
        weights = np.concatenate([np.ones(part.n_rows) if part.weights is None else part.weights for part in parts])
    if any(part.labels is not None for part in parts):
        unknown = (np.full(len(part.values) if part.sequential else part.n_rows, -1) for part in parts)
        labels = np.concatenate([u if p.labels is None else p.labels for p, u in zip(parts, unknown, strict=True)])
    lengths = [part.layout.lengths for part in parts if part.layout is not None]
    layout = layout_of(np.concatenate(lengths)) if lengths else None
    values = np.concatenate([part.values for part in parts])
    return parts[0]._replace(values=values, layout=layout, weights=weights, labels=labels)


def checksums(chunks: Iterable[Input]) -> list[int]:
    """Of the values, weights, labels and lengths, however they are cut into chunks."""
    sums = [0] * 4
    for chunk in chunks:
        arrays = chunk.values, chunk.weights, chunk.labels, None if chunk.layout is None else chunk.layout.lengths
        for number, array in enumerate(arrays):
            if array is not None:
                sums[number] = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, sums[number])
    return sums
