"""Choosing the rows that lazy EM revisits, and the components that sparse EM scores each block of rows against."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import hashing
from jaxem.core.algorithm import Selection
from jaxem.core.model import Model
from jaxem.core.numbers import epsilon
from jaxem.core.ranking import Ranking
from jaxem.data.table import Table
from jaxem.kernels import device

QUANTILE_ROWS = 4096


def select(model: Model, params: Any, table: Table, like: Selection) -> tuple[Selection, Array]:
    """A selection in the shapes of `like`, and whether it leaves out no more of q than rounding would."""
    if like.components is not None and table.labels is not None:
        raise ValueError("sparse_em does not take labels. lazy_em does.")
    ranking = model.rank(params, table)
    if like.components is None:
        margins = ranking.margin if table.weights is None else jnp.where(table.weights > 0, ranking.margin, jnp.inf)
        return _least_certain(margins, len(like.rows)), jnp.asarray(False)
    return _by_best_component(model, params, table, ranking, like.rows.shape, like.components.shape[1])


def _least_certain(margins: Array, size: int) -> Selection:
    """Up to `size` rows, in order, under a threshold read from a sample: sorting all rows would cost many passes."""
    n_rows = len(margins)
    if n_rows <= QUANTILE_ROWS or size == n_rows:
        return Selection(jnp.argsort(margins)[:size].astype(jnp.int32), jnp.ones(size, margins.dtype), None)
    sample = jnp.sort(margins[hashing.below(n_rows, 0, jnp.arange(QUANTILE_ROWS))])
    expected = QUANTILE_ROWS * size / n_rows
    chosen = margins <= sample[max(0, int(expected - 2 * expected**0.5))]
    place = jnp.where(chosen, jnp.cumsum(chosen) - 1, size)
    rows = jnp.zeros(size, jnp.int32).at[place].set(jnp.arange(n_rows, dtype=jnp.int32), mode="drop")
    return Selection(rows, (jnp.arange(size) < chosen.sum()).astype(margins.dtype), None)


def _by_best_component(
    model: Model, params: Any, table: Table, ranking: Ranking, shape: tuple[int, ...], n_active: int
) -> tuple[Selection, Array]:
    """Order the rows by their best component, so that the rows of a block want the same few."""
    n_blocks, size = shape
    order = jnp.argsort(ranking.best).astype(jnp.int32)
    rows = jnp.pad(order, (0, n_blocks * size - len(order)), mode="edge").reshape(shape)
    real = (jnp.arange(rows.size) < len(order)).reshape(shape)

    def choose(block: tuple[Array, Array]) -> tuple[Selection, Array]:
        rows, real = block
        # Votes go by responsibility, but even a distant second comes before a component that no row names.
        second = 1e-6 + jnp.exp(-ranking.margin[rows])
        votes = jnp.zeros(model.n_components).at[ranking.best[rows]].add(1).at[ranking.second[rows]].add(second)
        components = lax.top_k(votes, n_active)[1].astype(jnp.int32)
        few, few_params, log_probability = model.restrict(params, components)
        taken = table.take(rows, real)
        log_shares = few.log_prob(few_params, taken) + log_probability - ranking.log_prob[rows]
        # Rounding must not pass for responsibility outside the list, which would then be frozen.
        shares = jnp.where(log_shares > -1e4 * epsilon(), 1, jnp.exp(log_shares)) * real
        return Selection(rows, shares, components), -jnp.sum(taken.block().weights * log_shares)

    selection, losses = lax.map(choose, (rows, real), batch_size=device.blocks_side_by_side(size))
    return selection, jnp.all(selection.shares == real) & (losses.sum() <= 32 * epsilon() * table.weight())
