"""Minibatches and samples. Both are stratified, so that rows sorted by cluster are as good as shuffled ones."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.core import hashing
from jaxem.core.algorithm import BatchSize, Minibatch, count_batches, rows_per_batch
from jaxem.core.numbers import float_type
from jaxem.data.table import Table

STRATA = 512
"""A minibatch draws from at least this many parts of the data, or takes every row from a different one."""


def minibatch(table: Table, batch_size: BatchSize, which: Minibatch) -> Table:
    """At most `batch_size` rows: from each stratum, a short run at a place that is random in each pass.

    That shuffles without a permutation or a copy of the data, and reads whole cache lines.
    """
    n_batches, size = count_batches(table.n_rows, batch_size), rows_per_batch(table.n_rows, batch_size)
    if n_batches == 1:
        return table
    run = max(length for length in range(1, min(32, max(1, size // STRATA)) + 1) if size % length == 0)
    strata = jnp.arange(-(-table.n_rows // (n_batches * run)))
    offsets = hashing.below(n_batches, hashing.scramble(which.seed, which.number // n_batches), strata)
    starts = (strata * n_batches + (which.number % n_batches + offsets) % n_batches) * run
    # A run that would pass the end starts early, and gives no weight to the rows that are not its own.
    early = jnp.minimum(starts, table.n_rows - run)
    return table.take(early, (jnp.arange(run)[None] >= (starts - early)[:, None]).ravel(), run)


def subsample(table: Table, size: int, wanted: Array | None = None) -> Table:
    """At most `size` rows that stand for all, with weights to match. Any padding, of weight 0, comes last.

    Up to half of them are kept for rows that a plain sample must not miss: heavy, labelled and `wanted` ones.
    """
    if table.n_rows <= size or (table.weights is None and table.labels is None and wanted is None):
        return _stratified(table, size, size)
    weights = jnp.ones(table.n_rows, float_type()) if table.weights is None else table.weights
    special = weights > 8 * weights.sum() / size
    for more in (wanted, None if table.labels is None else table.labels >= 0):
        special = special if more is None else special | more
    n_special = jnp.minimum(jnp.sum(special & (weights > 0)), size // 2)
    kinds = [
        _stratified(Table(table.x, weights * kind, table.labels, table.numbers), size, n_strata)
        for kind, n_strata in ((special, n_special), (~special, size - n_special))
    ]
    both = jax.tree.map(lambda *halves: jnp.concatenate(halves), *kinds)
    return _stratified(dataclasses.replace(both, filler=table.filler), size, size)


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
