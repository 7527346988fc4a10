"""What a program does with one block of rows: features, scores, responsibilities and sums."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas as pl

from jaxem.kernels.fused import chip
from jaxem.kernels.fused.features import CHUNK, Features, Picked
from jaxem.kernels.fused.packing import Packed
from jaxem.kernels.fused.tiles import ROWS, Tiles, round_up


class Workspace(NamedTuple):
    """Shared memory for the operands that a block makes, each as a list of bfloat16 halves."""

    chunks: list[list[Any]]
    """A ring that holds the latest chunks of features."""
    responsibilities: list[Any]
    rows: list[Any]
    """For `Picked` features, the centered rows."""

    @classmethod
    def plan(cls, features: Features, n_columns: int, tiles: Tiles) -> "Workspace":
        # The two operands of a product must be grouped alike.
        chunk, responsibilities = (chip.operand((ROWS, width), tiles.components) for width in (CHUNK, tiles.components))
        rows = chip.operand((ROWS, round_up(n_columns, 16)), 16)
        n_halves = features.n_halves if isinstance(features, Picked) else 0
        return cls([[chunk] * 2] * tiles.held, [responsibilities] * 2, [rows] * n_halves)


@dataclass(frozen=True)
class Block:
    """`ROWS` rows in shared memory, and the tile of components to score them against."""

    features: Features
    n_columns: int
    tile: Packed
    space: Workspace
    x: Any
    weights: Array | None = None
    """If given, rows of weight 0 are read as 0."""

    def scores(self) -> Array:
        """(rows, components)."""
        if isinstance(self.features, Picked):
            chip.stage(self.space.rows, self.features.prepare(self.columns(0, round_up(self.n_columns, 16))))
        groups = (
            chip.cross(self._build(number), chip.view(self.tile.coefficients, _places(number)))
            for number in reversed(range(self.features.n_chunks(self.n_columns)))
        )
        scores = chip.product((ROWS, self.tile.constants.shape[0]), groups)
        return scores + chip.down_columns(self.tile.constants, scores)

    def sums(self, responsibilities: Array) -> Iterator[Array]:
        """The terms of the counts, (rows, components), and then each chunk's sums, (features, components)."""
        # Equal weights all round the same way. Counts that did not round with them would bias a variance.
        yield chip.as_staged(responsibilities)
        chip.stage(self.space.responsibilities, responsibilities)
        # `scores` ends on the first chunks, so those are still at hand.
        for number in range(self.features.n_chunks(self.n_columns)):
            halves = chip.view(self.space.chunks[number]) if number < len(self.space.chunks) else self._build(number)
            pairs = chip.cross([half.transpose((1, 0)) for half in halves], chip.view(self.space.responsibilities))
            yield chip.product((CHUNK, responsibilities.shape[1]), [pairs])

    def columns(self, start: int, width: int) -> Array:
        present = min(width, self.x.shape[1] - start)
        if present <= 0:
            return chip.full((ROWS, width), 0)
        y = chip.load(self.x.at[:, pl.ds(start, present)], layout=chip.MATRIX)
        y -= chip.down_columns(self.tile.center.at[pl.ds(start, present)], y)
        if self.weights is not None:
            y = jnp.where(chip.along_rows(self.weights, y) == 0, 0, y)
        return y if present == width else jnp.concatenate([y, chip.full((ROWS, width - present), 0)], axis=1)

    def with_column(self, values: Array, number: int, column: Array) -> Array:
        return jnp.where(chip.column_numbers(values) == number, chip.along_rows(column, values), values)

    def picked(self, chunk: int) -> list[Array]:
        assert isinstance(self.features, Picked)
        places = _places(chunk)
        pickers = chip.view(self.tile.pickers, slice(None), places)
        _, offsets = self.features.operands(self.n_columns)
        operands = []
        for number, picker in enumerate(pickers):
            values = chip.product((ROWS, CHUNK), [[(half, picker) for half in chip.view(self.space.rows)]])
            if offsets[number, places].any():
                values += chip.down_columns(self.tile.offsets.at[number, places], values)
            operands.append(values)
        return operands

    def _build(self, number: int) -> list[Any]:
        halves = self.space.chunks[number % len(self.space.chunks)]
        chip.stage(halves, self.features.chunk(self, number))
        return chip.view(halves)


def weigh(scores: Array, weights: Array, hard: bool) -> tuple[Array, Array]:
    """The responsibilities times `weights`, and each row's logsumexp, or its maximum if `hard`."""
    peak = scores.max(1)
    if hard:
        component = chip.column_numbers(scores)
        first = jnp.where(scores == chip.along_rows(peak, scores), component, scores.shape[1]).min(1)
        return jnp.where(component == chip.along_rows(first, scores), chip.along_rows(weights, scores), 0), peak
    odds = jnp.exp(scores - chip.along_rows(peak, scores))
    total = odds.sum(1)
    return odds * chip.along_rows(weights / total, scores), peak + jnp.log(total)


def _places(chunk: int) -> slice:
    return slice(chunk * CHUNK, (chunk + 1) * CHUNK)
