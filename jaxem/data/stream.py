"""Data that is read a chunk at a time."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxem.core.model import Model
from jaxem.data.input import Input
from jaxem.data.intake import Streamed, take_in

PAIR_ROWS = 2**16


class Stream(Streamed):
    """Data that is larger than memory, or than the device's.

    Args:
        source: One of these.

            - A `.npy` file or an array, or a list of such shards. For a regression, a pair (x, y) of any of those.
            - A function that yields the chunks, of any sizes, anew on each call. A chunk is data in any form that
              `fit` takes, or a dictionary with the keys `"data"`, `"weights"` and `"labels"`.
            - An iterator of such chunks. It can be read only once, which is enough for one pass of stepwise EM.
        weights: For shards, one file or array for each.
        labels: Likewise.

    Examples:
        >>> model, params, x = example
        >>> stream = jaxem.Stream(lambda: (x[start : start + 64] for start in range(0, 200, 64)))
        >>> float(jaxem.e_step(model, params, stream).weight)
        200.0
    """

    def __init__(self, source: Any, *, weights: Any = None, labels: Any = None) -> None:
        self._source, self._used = source, False
        self._shards: list[tuple[Any, Any, Any]] | None = None
        if callable(source) or self.one_shot:
            if weights is not None or labels is not None:
                raise ValueError("Chunks carry their own weights and labels: yield {'data': x, 'weights': w}.")
            return
        columns = [_open(each) for each in (source if isinstance(source, tuple) else [source])]
        extras = [[None] * len(columns[0]) if each is None else _open(each) for each in (weights, labels)]
        if not columns[0] or any(len(each) != len(columns[0]) for each in (*columns, *extras)):
            raise ValueError("A Stream needs at least one shard, and as many of weights, labels and y as it has of x.")
        data = list(zip(*columns, strict=True)) if isinstance(source, tuple) else columns[0]
        self._shards = list(zip(data, *extras, strict=True))

    @property
    def one_shot(self) -> bool:
        return isinstance(self._source, Iterator)

    def shards(self, model: Model) -> list[Input] | None:
        """All the data, still on disk, if any row of it can be reached at once."""
        direct = self._shards is not None and not isinstance(self._source, tuple)
        return list(self.parts(model)) if direct else None

    def parts(self, model: Model) -> Iterator[Input]:
        """The source's own chunks or shards."""
        first_row, n_columns = 0, None
        for data, weights, labels in self._read(model):
            if _is_empty(data):
                continue
            try:
                part = take_in(model, data, weights, labels, first_row)
            except (TypeError, ValueError) as error:
                raise type(error)(f"In the stream's chunk from row {first_row}: {error}") from None
            n_columns = n_columns or part.n_columns
            if part.n_columns != n_columns:
                raise ValueError(
                    f"The stream's chunk from row {first_row} has {part.n_columns} columns, and those before it "
                    f"have {n_columns}."
                )
            first_row += part.n_rows
            yield part if self._shards is not None else part.map(np.array)  # A source may fill the same buffer again.
        if first_row == 0:
            raise ValueError("The stream has no rows. A function must give a new iterator on each call.")

    def _read(self, model: Model) -> Iterator[tuple[Any, Any, Any]]:
        if self._shards is None:
            if self.one_shot and self._used:
                raise ValueError("This Stream's iterator has been read. Give it a function that makes a new one.")
            self._used = True
            yield from map(_unpack, self._source if self.one_shot else self._source())
        elif isinstance(self._source, tuple) and not model.sequential:  # Joining x and y copies them.
            yield from itertools.chain.from_iterable(map(_in_slices, self._shards))
        else:
            yield from self._shards


def _open(shards: Any) -> list[Any]:
    def one(shard: Any) -> Any:
        if not isinstance(shard, str | os.PathLike):
            return shard
        try:
            return np.lib.format.open_memmap(shard, "r")
        except ValueError as error:
            raise ValueError(f"{shard} is not a whole .npy file of numbers: {error}") from None

    return [one(shard) for shard in (shards if isinstance(shards, list) else [shards])]


def _unpack(chunk: Any) -> tuple[Any, Any, Any]:
    if not isinstance(chunk, dict):
        return chunk, None, None
    if "data" not in chunk or set(chunk) - {"data", "weights", "labels"}:
        raise ValueError(f"A chunk's keys must be 'data', and perhaps 'weights' and 'labels', not {list(chunk)}.")
    return chunk["data"], chunk.get("weights"), chunk.get("labels")


def _is_empty(data: Any) -> bool:
    if isinstance(data, tuple):
        return all(map(_is_empty, data))
    return not data if isinstance(data, list) else getattr(data, "shape", ())[:1] == (0,)


def _in_slices(shard: tuple[Any, Any, Any]) -> Iterator[tuple[Any, Any, Any]]:
    arrays = (*shard[0], *shard[1:])
    for start in range(0, max(len(each) for each in arrays if each is not None), PAIR_ROWS):
        *pair, weights, labels = (None if each is None else each[start : start + PAIR_ROWS] for each in arrays)
        yield tuple(pair), weights, labels
