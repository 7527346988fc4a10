"""Minibatches and samples. Both are stratified, so that rows sorted by cluster are as good as shuffled ones."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core import hashing, trees
from jaxem.core.algorithm import BatchSize, Minibatch, count_batches, rows_per_batch
from jaxem.core.numbers import float_type
from jaxem.data.dataset import Dataset
from jaxem.data.table import Table

STRATA = 512
"""A minibatch draws from at least this many parts of the data, or takes every row from a different one."""

PIECE = 256
"""A sample cuts very long sequences into pieces of so many steps, and seeding reads so many entries of a sparse row."""


def minibatch(table: Table, n_rows: int, batch_size: BatchSize, which: Minibatch) -> Table:
    """The table's share of a batch of all `n_rows`: from each stratum, a short run at a place that is random each pass.

    That shuffles without a permutation or a copy of the data, and reads whole cache lines.
    """
    n_batches = count_batches(n_rows, batch_size)
    if n_batches == 1:
        return table
    run, slots = choose_runs(table.n_rows, n_rows, batch_size, which)
    starts = (jnp.arange(len(slots)) * n_batches + slots) * run
    # A run that would pass the end starts early, and gives no weight to the rows that are not its own.
    early = jnp.minimum(starts, table.n_rows - run)
    return table.take(early, (jnp.arange(run)[None] >= (starts - early)[:, None]).ravel(), run)


def choose_runs(own_rows: int, n_rows: int, batch_size: BatchSize, which: Minibatch) -> tuple[int, Array]:
    """The length of a run and, for each stratum of `own_rows`, which of its runs the batch takes."""
    n_batches, size = count_batches(n_rows, batch_size), -(-rows_per_batch(n_rows, batch_size) * own_rows // n_rows)
    run = max(length for length in range(1, min(32, max(1, size // STRATA)) + 1) if size % length == 0)
    strata = jnp.arange(-(-own_rows // (n_batches * run)))
    offsets = hashing.below(n_batches, hashing.scramble(which.seed, which.number // n_batches), strata)
    return run, (which.number % n_batches + offsets) % n_batches


def draw_sample(data: Dataset, size: int, wanted: Callable[..., Array] | None = None, *shared: Any) -> Dataset:
    """About `size` rows or steps that stand for all, laid out as `data` is. `wanted` takes a table and `shared`."""
    if data.size <= size and data.mesh is None:
        return data

    def share(table: Table, *shared: Any) -> Table:
        if table.lengths is not None and table.x.shape[1] > 4 * PIECE and data.size > 2 * size:
            table = _in_pieces(table)
        return subsample(
            table, -(-table.n_rows * size // data.size), None if wanted is None else wanted(table, *shared)
        )

    return Dataset(data.each(share, *shared))


def as_points(sample: Dataset, size: int) -> Table:
    """One table of single rows or steps, cut to `size` if there are over twice as many."""
    tables = [table.steps() for table in sample.tables]
    if tables[0].sparse and len(tables) > 1:
        span = min(PIECE, max(table.x.shape[1] for table in tables))
        tables = [dataclasses.replace(table, x=_with_entries(table.x, span)) for table in tables]
    joined = join(tables)
    return subsample(joined, size if joined.n_rows > 2 * size else joined.n_rows)


def join(tables: Sequence[Table]) -> Table:
    """Tables whose rows have the same shape, as one."""
    if len(tables) == 1:
        return tables[0]
    block, gaps = trees.concatenate([table.block() for table in tables]), [table.gaps for table in tables]
    most = None if None in gaps else max(each or 0 for each in gaps)
    return Table(block.x, block.weights, block.labels, block.numbers, gaps=most, columns=tables[0].columns)


def subsample(table: Table, size: int, wanted: Array | None = None) -> Table:
    """At most `size` rows that stand for all, with weights to match. Any padding, of weight 0, comes last.

    Up to half of them are kept for rows that a plain sample must not miss: heavy, labelled and `wanted` ones.
    """
    if table.n_rows <= size or (table.weights is None and table.labels is None and wanted is None):
        return _stratified(table, size, size)
    weights = jnp.ones(table.n_rows, float_type()) if table.weights is None else table.weights
    special = weights > 8 * weights.sum() / size
    labeled = None if table.labels is None else (table.labels >= 0).reshape(table.n_rows, -1).any(1)
    for more in (wanted, labeled):
        special = special if more is None else special | more
    n_special = jnp.minimum(jnp.sum(special & (weights > 0)), size // 2)
    special &= n_special > 0
    kinds = [
        _stratified(dataclasses.replace(table, weights=weights * kind), size, n_strata)
        for kind, n_strata in ((special, n_special), (~special, size - n_special))
    ]
    return _stratified(trees.concatenate(kinds), size, size)


def _in_pieces(table: Table) -> Table:
    assert table.lengths is not None
    n_pieces = table.x.shape[1] // PIECE

    def cut(steps: Array) -> Array:
        return steps[:, : n_pieces * PIECE].reshape(-1, PIECE, *steps.shape[2:])

    lengths = jnp.clip(table.lengths[:, None] - PIECE * jnp.arange(n_pieces, dtype=jnp.int32)[None], 0, PIECE)
    weights = (lengths > 0) * (jnp.ones((), float_type()) if table.weights is None else table.weights[:, None])
    x, labels = jax.tree.map(cut, (table.x, table.labels))
    return Table(x, weights.ravel(), labels, None, table.filler, jnp.maximum(lengths, 1).ravel(), gaps=table.gaps)


def _with_entries(x: Array, span: int) -> Array:
    if x.shape[1] > span:
        return x[:, np.arange(span) * x.shape[1] // span]
    return jnp.pad(x, [(0, 0), (0, span - x.shape[1]), (0, 0)])


def _stratified(table: Table, size: int, n_strata: Any) -> Table:
    """One row from each of `n_strata` runs of rows, padded to `size`."""
    if table.weights is None and table.n_rows <= size:
        return table
    strata = jnp.arange(min(size, table.n_rows))
    # Rows of weight 0 are not even counted, so that they cannot change which rows are drawn.
    ranks = None if table.weights is None else jnp.cumsum(table.weights > 0)
    each, extra = divmod(table.n_rows if ranks is None else ranks[-1], jnp.clip(n_strata, 1, len(strata)))
    sizes = (each + (strata < extra)) * (strata < n_strata)
    index = jnp.where(sizes > 0, strata * each + jnp.minimum(strata, extra), 0) + hashing.below(sizes, 0, strata)
    if ranks is not None:
        index = jnp.minimum(jnp.searchsorted(ranks, index + 1), table.n_rows - 1)
    return table.take(index, sizes)
