"""What must be measured over all the rows: the range of each column, and how many rows differ."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.hashing import scramble
from jaxem.core.numbers import float_type
from jaxem.core.rows import Block, Survey
from jaxem.data.dataset import Dataset
from jaxem.data.table import Table
from jaxem.kernels import device

SORTED_ROWS = 2**19
"""Up to so many, rows are told apart by sorting them all."""


def survey_of(data: Dataset) -> Survey:
    parts = trees.concatenate(data.each(lambda table: jax.tree.map(lambda each: each[None], _survey(table.steps()))))
    return Survey(parts.low.min(0), parts.high.max(0))


def _survey(table: Table) -> Survey:
    table = lax.stop_gradient(table)
    if table.sparse:
        zeros = jnp.zeros(table.n_columns, float_type())
        return Survey(zeros, zeros.at[table.x[:, :, 0].astype(jnp.int32)].max(table.x[:, :, 1]))
    size = min(table.n_rows, device.block_rows(64 * table.n_columns))

    # Comparing whole blocks value by value vectorizes, and reducing along the rows does not.
    def widen(number: Array, seen: Survey) -> Survey:
        block = table.block(jnp.minimum(number * size, table.n_rows - size), size)
        x = jnp.where(block.weights[:, None] > 0, block.x, jnp.nan)
        return Survey(jnp.where(x < seen.low, x, seen.low), jnp.where(x > seen.high, x, seen.high))

    infinity = jnp.full((size, table.n_columns), jnp.inf, float_type())
    low, high = lax.fori_loop(0, -(-table.n_rows // size), widen, Survey(infinity, -infinity))
    return Survey(low.min(0), high.max(0))


def count_distinct(data: Dataset, enough: int) -> Array:
    """The count is exact up to `enough`."""

    def fingerprints(block: Block) -> Array:
        words = lax.bitcast_convert_type(jnp.where(block.x == 0, 0, block.x), jnp.uint32).reshape(len(block.x), -1)
        return scramble(scramble(0, jnp.arange(words.shape[1]))[None], words).sum(1, dtype=jnp.uint32)

    def largest(table: Table) -> Array:
        """Fingerprints that include the `enough` largest distinct ones, in memory that does not grow with the rows."""
        if table.n_rows <= SORTED_ROWS:
            return table.map(fingerprints, table.n_columns)
        size = device.block_rows(table.n_columns)

        def merge(number: Array, kept: Array) -> Array:
            ordered = jnp.sort(jnp.concatenate([kept, fingerprints(table.block(number * size, size))]))
            return jnp.sort(jnp.where(ordered == jnp.roll(ordered, 1), ordered[0], ordered))[-enough:]

        return lax.fori_loop(0, -(-table.n_rows // size), merge, jnp.repeat(fingerprints(table.block(0, 1)), enough))

    parts = lax.stop_gradient(data).each(lambda table: largest(table.steps()))
    ordered = jnp.sort(jnp.concatenate(parts))
    return 1 + jnp.sum(ordered[1:] != ordered[:-1])
