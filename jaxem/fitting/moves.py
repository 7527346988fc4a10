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
from jaxem.core.rules import Soft
from jaxem.data.table import Table
from jaxem.kernels.reductions import group_means

SPLIT_STEPS = 4


@functools.partial(jax.jit, static_argnames="n_proposals")
def propose(model: Model, params: Any, sample: Table, seed: Array, failures: Array, n_proposals: int) -> Array:
    """Labels for the rows of `sample`, as (proposals, rows). After `failures`, moves are fewer and more random."""
    sample = sample.aside()
    block, ranking, n = sample.block(), model.rank(params, sample, ~seed), model.n_components
    half = _halve(model, block, ranking.best, seed)
    children, gains = _split_all(model, sample, ranking, half, seed)
    costs, neighbors = _removal_costs(model, block, ranking)
    places = jnp.stack([_places(costs), _places(-gains)])
    n_promising = jnp.sum(-jnp.sort(-gains) > jnp.sort(costs))

    def one(number: Array) -> Array:
        tries = failures * n_proposals + number
        noise = hashing.uniform(hashing.scramble(seed, number), jnp.arange(2 * n)).reshape(2, n)
        # Tries take turns: one shuffles the tops of both lists, and the next goes one further down the splits.
        shuffled = places + noise * jnp.minimum(1.5 * tries, n)
        orders = jnp.where(tries % 2 == 0, shuffled, places.at[1].set((places[1] - (tries + 1) // 2) % n))
        n_moves = jnp.clip(n_promising >> jnp.minimum(tries, 30), 1, max(1, n // 3))
        return _relabel(ranking, children, neighbors, orders, n_moves)

    return jax.vmap(one)(jnp.arange(n_proposals))


def _halve(model: Model, block: Block, groups: Array, seed: Array) -> Array:
    """Which side of its group's best cut each point is on: 2-means in every group at once, from a random cut."""
    points, weights, n_groups = model.embed(block.x), block.weights, model.n_components
    offsets = points - group_means(points, weights, groups, n_groups)[groups]
    if not model.hard:  # In units of the usual spread within a group, a group of two clusters is longest across them.
        offsets = divide(offsets, (weights[:, None] * jnp.abs(offsets)).sum(0, keepdims=True) / weights.sum())
    direction = hashing.uniform(seed, jnp.arange(points.shape[1])) - 0.5

    def improve(_: Array, side: Array) -> Array:
        halves = 2 * groups + side
        sums = jax.ops.segment_sum(jnp.column_stack([weights, weights[:, None] * offsets]), halves, 2 * n_groups)
        centers = divide(sums[:, 1:], sums[:, :1]).reshape(n_groups, 2, -1)[groups]
        return ((offsets - centers.mean(1)) * (centers[:, 1] - centers[:, 0])).sum(1) > 0

    return lax.fori_loop(0, 8, improve, (offsets * direction[None]).sum(1) > 0)


def _split_all(model: Model, sample: Table, ranking: Ranking, half: Array, seed: Array) -> tuple[Array, Array]:
    """Split every component k into 2k and 2k + 1. Return each row's child, and by how much each pair's rows gain."""
    doubled, labeled = model.resized(2 * model.n_components), sample.aside(2 * ranking.best + half)
    block = labeled.block()
    # A few steps let a half grow into a cluster that several components had shared out.
    params = lax.fori_loop(
        0,
        SPLIT_STEPS,
        lambda _, params: doubled.maximize(sample.expect(doubled, params, Soft())),
        doubled.seed(labeled, block),
    )
    children, _, _, log_prob = doubled.rank(params, sample, ~seed)
    gains = jax.ops.segment_sum(block.weights * (log_prob - ranking.log_prob), children // 2, model.n_components)
    # A half of a row or two would collapse, however much it gained.
    sizes = jax.ops.segment_sum((block.weights > 0).astype(jnp.int32), children, doubled.n_components)
    least = 3 if model.support().continuous and not model.hard else 1
    return children, jnp.where(sizes.reshape(-1, 2).min(1) >= least, gains, -jnp.inf)


def _removal_costs(model: Model, block: Block, ranking: Ranking) -> tuple[Array, Array]:
    """What each component's rows would lose without it, and the component that most of them would turn to."""
    n = model.n_components
    # A row with responsibility r loses −log(1 − r), is drawn with probability r, and gains 1 as the weight passes on.
    odds = jnp.maximum(ranking.margin, -10)
    losses = ranking.margin if model.hard else jax.nn.softplus(odds) / jax.nn.sigmoid(odds) - 1
    costs = jax.ops.segment_sum(jnp.where(block.weights > 0, block.weights * losses, 0), ranking.best, n)
    turns = jnp.zeros((n, n), block.weights.dtype).at[ranking.best, ranking.second].add(block.weights)
    return costs, jnp.where(turns.any(1), turns.argmax(1), jnp.arange(n))


def _places(values: Array) -> Array:
    return jnp.sum(values[None] < values[:, None], axis=1)


def _relabel(ranking: Ranking, children: Array, neighbors: Array, orders: Array, n_moves: Array) -> Array:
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
    kept, parents = jnp.where(removed[ranking.best], fallback, ranking.best), children // 2
    return jnp.where(heir[parents] == parents, kept, jnp.where(children % 2 == 1, heir[parents], parents)).astype(
        jnp.int32
    )
