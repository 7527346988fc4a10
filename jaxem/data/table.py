"""Rows on one device, and the scan over their blocks."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.core.numbers import float_type
from jaxem.core.rows import Block
from jaxem.core.rules import Rule
from jaxem.core.trees import pytree, static
from jaxem.kernels import device

T = TypeVar("T")

PLAIN_SUM_BLOCKS = 64
"""Past this many blocks, a sum carries its rounding error along."""


@pytree
class Table:
    """`Rows` held in arrays, in the shapes of a `Block`. `x` keeps its own type, and is cast a block at a time."""

    x: Array
    weights: Array | None = None
    labels: Array | None = None
    numbers: Array | None = None
    """The rows' numbers, if they were taken from a larger table."""
    filler: Array | None = None
    """Its first row stands in for rows of weight 0 and for steps that are not there, whose values might overflow."""
    lengths: Array | None = None
    first: Any = None
    """Its first entry is added to the rows' numbers."""
    gaps: int | None = static(default=0)
    columns: int | None = static(default=None)
    """Of a sparse matrix."""
    seldom: bool = static(default=False)
    """Whether the program at hand reads these rows only a few times."""

    @property
    def n_rows(self) -> int:
        return self.x.shape[0]

    @property
    def n_columns(self) -> int:
        return self.columns or self.x.shape[-1]

    @property
    def span(self) -> int | None:
        return self.x.shape[1] if self.x.ndim == 3 else None

    @property
    def sparse(self) -> bool:
        return self.columns is not None

    @property
    def size(self) -> int:
        """The rows or, for sequences, their steps."""
        return self.n_rows * (1 if self.lengths is None else self.x.shape[1])

    @property
    def load(self) -> float:
        return self.size / 64 if self.seldom else self.size

    def work(self, model: Model) -> float:
        if self.sparse:
            return 4 * self.x.size * model.n_components
        steps = 1 if self.span is None else float(model.length_cost(np.array([self.span]))[0])
        return self.n_rows * steps * model.row_cost(self.n_columns)

    def any_gaps(self) -> Array:
        return jnp.isnan(self.x).any()

    def stored(self) -> tuple[Array, Array | None] | None:
        return (self.x, self.weights) if self.labels is None and self.span is None else None

    def aside(self, labels: Array | None = None) -> "Table":
        """These rows, for work outside the loop."""
        return dataclasses.replace(self, labels=labels, seldom=True)

    def steps(self) -> "Table":
        """Each step of each sequence as a row, with weight 0 if it is not there. Other tables stay as they are."""
        if self.lengths is None:
            return self
        weights = jnp.ones(self.n_rows, float_type()) if self.weights is None else self.weights
        shares = (_present(self.x, weights, self.lengths) * weights[:, None]).ravel()
        labels = None if self.labels is None else self.labels.ravel()
        return Table(self.x.reshape(self.size, -1), shares, labels, filler=self.filler, gaps=self.gaps)

    def weight(self) -> Array:
        if self.lengths is not None:
            return (self.lengths.astype(float_type()) * (1 if self.weights is None else self.weights)).sum()
        return jnp.asarray(self.n_rows, float_type()) if self.weights is None else self.weights.sum()

    def expect(self, model: Model, params: Any, rule: Rule, key: Array | None = None) -> Expectation:
        return Expectation(*model.expect(params, self, rule, key), self.weight(), params)

    def take(self, starts: Array, factor: Array, run: int = 1) -> "Table":
        """The `run` rows from each of `starts`, with their weights multiplied by `factor`, one entry a row."""

        def runs(values: Array) -> Array:
            taken = jax.vmap(lambda start: lax.dynamic_slice_in_dim(values, start, run, allow_negative_indices=False))
            return taken(starts).reshape(-1, *values.shape[1:])

        x, weights, labels, numbers, lengths = self._per_row(runs)
        weights = factor.astype(float_type()) if weights is None else weights * factor
        numbers = self._numbers((starts[:, None] + jnp.arange(run)[None]).ravel() if numbers is None else numbers)
        return Table(x, weights, labels, numbers, self.filler, lengths, gaps=self.gaps, columns=self.columns)

    def block(self, start: Any = 0, size: int | None = None) -> Block:
        """`size` rows from `start`, or all of them."""
        size = self.n_rows if size is None else size
        x, weights, labels, numbers, lengths = self._per_row(lambda each: lax.dynamic_slice_in_dim(each, start, size))
        x = device.as_stored(x) if size < self.n_rows else x
        weights = jnp.ones(size, float_type()) if weights is None else weights
        numbers = self._numbers(start + jnp.arange(size) if numbers is None else numbers)
        present = None if lengths is None else _present(x, weights, lengths)
        if self.filler is not None:
            real = weights > 0 if present is None else present
            x = jnp.where(real[..., None], x, jnp.broadcast_to(self.filler[0], x.shape))
        return Block(x.astype(float_type()), weights, numbers, labels, lengths, present)

    def sum(self, function: Callable[[Block], T], width: int) -> T:
        n_blocks, size = self._blocking(width)
        if n_blocks == 1:
            return function(self.block())

        @jax.checkpoint  # A gradient recomputes each block, and so stores nothing per row.
        def term(number: Array) -> T:
            # The last block starts early enough to be whole, and gives no weight to the rows that it repeats.
            start = jnp.minimum(number * size, self.n_rows - size)
            block = self.block(start, size)
            return function(block._replace(weights=block.weights * (jnp.arange(size) >= number * size - start)))

        zero = trees.zeros_like(jax.eval_shape(term, jnp.asarray(0)))
        loop = functools.partial(lax.fori_loop, 0, n_blocks, unroll=device.blocks_at_once(width))
        if n_blocks <= PLAIN_SUM_BLOCKS:
            return loop(lambda number, total: trees.add(total, term(number)), zero)
        return loop(lambda number, sums: trees.add_compensated(sums, term(number)), (zero, zero))[0]

    def map(self, function: Callable[[Block], T], width: int) -> T:
        n_blocks, size = self._blocking(width)
        if n_blocks == 1:
            return function(self.block())
        part = jax.checkpoint(lambda start: function(self.block(start, size)))

        def write(number: Array, whole: T) -> T:
            start = jnp.minimum(number * size, self.n_rows - size)
            return jax.tree.map(lambda a, b: lax.dynamic_update_slice_in_dim(a, b, start, 0), whole, part(start))

        shapes = jax.eval_shape(part, jnp.asarray(0))
        empty = jax.tree.map(lambda leaf: jnp.zeros((self.n_rows, *leaf.shape[1:]), leaf.dtype), shapes)
        return lax.fori_loop(0, n_blocks, write, empty)

    def _per_row(self, pick: Callable[[Array], Array]) -> Any:
        return jax.tree.map(pick, (self.x, self.weights, self.labels, self.numbers, self.lengths))

    def _numbers(self, positions: Array) -> Array:
        return positions if self.first is None else self.first[0] + positions

    def _blocking(self, width: int) -> tuple[int, int]:
        """How many blocks, and their size: even shares, in whole vector registers."""
        most = device.block_rows(width)
        n_blocks, multiple = -(-self.n_rows // most), 32 if most >= 128 else 1
        if n_blocks > 1:
            n_blocks += -n_blocks % device.blocks_at_once(width)
        return n_blocks, min(self.n_rows, -(-self.n_rows // (multiple * n_blocks)) * multiple)


def _present(x: Array, weights: Array, lengths: Array) -> Array:
    return (jnp.arange(x.shape[1])[None] < (lengths * (weights > 0))[:, None]) & ~jnp.isnan(x).all(2)
