"""Split and merge: taking the least useful components to where the fit is worst (after Ueda et al., 2000).

A move is made on the rows' labels, and an M step turns those into parameters, so it suits any family. The labels are
drawn from the posterior, so that components which no move touches come back as they were, however much they overlap.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import hashing
from jaxem.core.model import Model
from jaxem.core.numbers import divide
from jaxem.core.ranking import Ranking
from jaxem.core.rows import Block
from jaxem.data.table import Table
from jaxem.kernels.reductions import group_means


@functools.partial(jax.jit, static_argnames="n_proposals")
def propose(model: Model, params: Any, sample: Table, seed: Array, failures: Array, n_proposals: int) -> Array:
    """Labels for the rows of `sample`, as (proposals, rows). After `failures`, moves are fewer and more random."""
    sample = sample.aside()
    block, ranking, n = sample.block(), model.rank(params, sample, ~seed), model.n_components
    half = _halve(model.embed(block.x), block.weights, ranking.best, n, seed)
    gains = _split_gains(model, sample, ranking, half)
    costs, neighbors = _removal_costs(model, block, ranking)
    n_promising = jnp.sum(-jnp.sort(-gains) > jnp.sort(costs))

    def one(number: Array) -> Array:
        tries = failures * n_proposals + number
        noise = hashing.uniform(hashing.scramble(seed, number), jnp.arange(2 * n)).reshape(2, n)
        # Each list is taken from its top, in an order that is shuffled further down with each try.
        orders = jnp.stack([_places(costs), _places(-gains)]) + noise * jnp.minimum(1.5 * tries, n)
        n_moves = jnp.clip(n_promising >> jnp.minimum(tries, 30), 1, max(1, n // 3))
        return _relabel(ranking, half, neighbors, orders, n_moves)

    return jax.vmap(one)(jnp.arange(n_proposals))


def _halve(points: Array, weights: Array, groups: Array, n_groups: int, seed: Array) -> Array:
    """Which side of its group's best cut each point is on: 2-means in every group at once, from a random cut."""
    offsets = points - group_means(points, weights, groups, n_groups)[groups]
    direction = hashing.uniform(seed, jnp.arange(points.shape[1])) - 0.5

    def improve(_: Array, side: Array) -> Array:
        halves = 2 * groups + side
        sums = jax.ops.segment_sum(jnp.column_stack([weights, weights[:, None] * offsets]), halves, 2 * n_groups)
        centers = divide(sums[:, 1:], sums[:, :1]).reshape(n_groups, 2, -1)[groups]
        return ((offsets - centers.mean(1)) * (centers[:, 1] - centers[:, 0])).sum(1) > 0

    return lax.fori_loop(0, 8, improve, (offsets * direction[None]).sum(1) > 0)


def _split_gains(model: Model, sample: Table, ranking: Ranking, half: Array) -> Array:
    """By how much each component's rows become more likely when every component is split."""
    doubled, labeled = model.resized(2 * model.n_components), sample.aside(2 * ranking.best + half)
    block = labeled.block()
    params = doubled.seed(labeled, block)
    gains = jax.ops.segment_sum(
        block.weights * (doubled.log_prob(params, sample) - ranking.log_prob), ranking.best, model.n_components
    )
    # A half of a row or two would collapse, however much it gained.
    sizes = jax.ops.segment_sum((block.weights > 0).astype(jnp.int32), block.labels, doubled.n_components)
    return jnp.where(sizes.reshape(-1, 2).min(1) >= (1 if model.hard else 3), gains, -jnp.inf)


def _removal_costs(model: Model, block: Block, ranking: Ranking) -> tuple[Array, Array]:
    """What each component's rows would lose without it, and the component that most of them would turn to."""
    n = model.n_components
    # A row with responsibility r loses −log(1 − r), is drawn with probability r, and gains 1 as the weight is shared out.
    odds = jnp.maximum(ranking.margin, -10)
    losses = ranking.margin if model.hard else jax.nn.softplus(odds) / jax.nn.sigmoid(odds) - 1
    costs = jax.ops.segment_sum(jnp.where(block.weights > 0, block.weights * losses, 0), ranking.best, n)
    turns = jnp.zeros((n, n), block.weights.dtype).at[ranking.best, ranking.second].add(block.weights)
    return costs, jnp.where(turns.any(1), turns.argmax(1), jnp.arange(n))


def _places(values: Array) -> Array:
    return jnp.sum(values[None] < values[:, None], axis=1)


def _relabel(ranking: Ranking, half: Array, neighbors: Array, orders: Array, n_moves: Array) -> Array:
    n = len(neighbors)

    def move(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        orders, removed, heir = state
        gone = jnp.argmin(orders[0])
        orders = orders.at[:, gone].set(jnp.inf)
        split = jnp.argmin(orders[1])
        # Of two components that share a cluster, each is cheap to remove only while the other stays.
        orders = orders.at[:, split].set(jnp.inf).at[0, neighbors[gone]].set(jnp.inf)
        return orders, removed.at[gone].set(True), heir.at[split].set(gone)

    _, removed, heir = lax.fori_loop(0, n_moves, move, (orders, jnp.zeros(n, bool), jnp.arange(n)))
    fallback = jnp.where(removed[ranking.second], neighbors[ranking.best], ranking.second)
    return jnp.where(removed[ranking.best], fallback, jnp.where(half, heir[ranking.best], ranking.best)).astype(
        jnp.int32
    )
