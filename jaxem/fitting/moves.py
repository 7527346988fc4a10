"""Split and merge: taking the least useful components to where the fit is worst (after Ueda et al., 2000).

A move is made on the rows' labels, and an M step turns those into parameters, so it suits any family. The labels are
drawn from the posterior, so that components which no move touches come back as they were, however much they overlap.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import hashing, trees
from jaxem.core.model import Model
from jaxem.core.numbers import divide
from jaxem.core.ranking import Ranking
from jaxem.core.rows import Block
from jaxem.core.rules import Soft
from jaxem.data.table import Table
from jaxem.fitting.programs import program
from jaxem.kernels.products import sum_by_group
from jaxem.kernels.reductions import group_means, squared_distances

SPLIT_STEPS = 4


@program("n_proposals")
def propose(model: Model, params: Any, sample: Table, seed: Array, failures: Array, n_proposals: int) -> Array:
    """Labels for the rows of `sample`, as (proposals, rows). After `failures`, moves are fewer and more random.

    Every third turn, the least useful component starts afresh on a knot of outliers, and none is split.
    """
    sample, clustering = sample.aside(), model.clustering(sample.n_columns)
    assert clustering is not None
    model, params = clustering, model.to_clusters(params)
    block, ranking, n, alive = sample.block(), model.rank(params, sample, ~seed), model.n_components, model.alive()
    half = _halve(model, block, ranking.best, seed)
    children, gains = _split_all(model, sample, ranking, half, seed)
    costs, neighbors = _removal_costs(model, block, ranking)
    # Half of a large cluster costs more to remove than a small one, until the other half has moved. By the row, less.
    by_row = divide(costs, jax.ops.segment_sum(block.weights, ranking.best, n))
    costs, by_row = (jnp.where(alive, each, jnp.inf) for each in (costs, by_row))
    places, spare = jnp.stack([_places(costs), _places(-gains)]), _places(by_row)
    n_promising = jnp.sum(-jnp.sort(-gains) > jnp.sort(costs))
    knots, gone = _knots(model, sample, ranking), jnp.argmin(spare)

    def one(number: Array) -> Array:
        turn = failures * n_proposals + number
        tries = turn - (turn + 1) // 3
        noise = hashing.uniform(hashing.scramble(seed, number), jnp.arange(2 * n)).reshape(2, n)
        # Tries take turns: one shuffles the tops of both lists, and the next goes one further down the splits.
        shuffled = places + noise * jnp.minimum(1.5 * tries, model.n_alive())
        orders = jnp.where(tries % 2 == 0, shuffled, jnp.stack([spare, (places[1] - tries // 2) % model.n_alive()]))
        orders = jnp.where(jnp.broadcast_to(alive, orders.shape), orders, jnp.inf)
        n_moves = jnp.clip(n_promising >> jnp.minimum(tries, 30), 1, jnp.maximum(1, model.n_alive() // 3))
        born = _without(ranking, neighbors, jnp.arange(n) == gone).at[knots[turn // 3 % len(knots)]].set(gone)
        return jnp.where(turn % 3 == 1, born, _relabel(ranking, children, neighbors, orders, n_moves)).astype(jnp.int32)

    return jax.vmap(one)(jnp.arange(n_proposals))


def _halve(model: Model, block: Block, groups: Array, seed: Array) -> Array:
    """Which side of its group's best cut each point is on: 2-means in every group at once, from a random cut."""
    points, weights, n_groups = model.embed(block.x), block.weights, model.n_components
    offsets = points - group_means(points, weights, groups, n_groups)[groups]
    if not model.hard:  # In units of the usual spread within a group, a group of two clusters is longest across them.
        offsets = divide(offsets, (weights[:, None] * jnp.abs(offsets)).sum(0, keepdims=True) / weights.sum())
    direction = hashing.uniform(seed, jnp.arange(points.shape[1])) - 0.5

    weighted = weights[:, None] * offsets

    def improve(_: Array, side: Array) -> Array:
        counts, sums = sum_by_group((weights, weighted), 2 * groups + side, 2 * n_groups)
        low, high = divide(sums, counts[:, None]).reshape(n_groups, 2, -1).swapaxes(0, 1)
        across = high - low
        return (offsets * across[groups]).sum(1) > (across * (low + high) / 2).sum(1)[groups]

    return lax.fori_loop(0, 8, improve, (offsets * direction[None]).sum(1) > 0)


def _split_all(model: Model, sample: Table, ranking: Ranking, half: Array, seed: Array) -> tuple[Array, Array]:
    """Split every component k into 2k and 2k + 1. Return each row's child, and by how much each pair's rows gain."""
    doubled, labeled = model.resized(2 * model.n_components), sample.aside(2 * ranking.best + half)
    doubled, block = dataclasses.replace(doubled, active=trees.scale(model.active, 2)), labeled.block()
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


def _knots(model: Model, sample: Table, ranking: Ranking) -> Array:
    """The tightest groups among the rows that fit worst, as (groups, rows).

    No split finds a small cluster whose rows several components have shared out, but it shows as such a group.
    """
    block, n_rows, n_columns = sample.block(), sample.n_rows, sample.n_columns
    size = min(n_rows, max(4, 8 * model.row_cost(n_columns) // (model.n_components * n_columns)))
    n_worst = max(size, min(512, n_rows // 16))
    worst = lax.top_k(jnp.where(block.weights > 0, -ranking.log_prob, -jnp.inf), n_worst)[1]
    points = model.embed(block.x[worst])

    def shift(_: Array, knots: list[Array]) -> list[Array]:
        return list(lax.top_k(-squared_distances(points, points[knots[1]].mean(1)), size))

    # In many columns, rows are much nearer to their cluster's mean than to each other.
    alone = jnp.broadcast_to(jnp.arange(n_worst, dtype=jnp.int32)[:, None], (n_worst, size))
    closeness, nearest = lax.fori_loop(0, 3, shift, [jnp.zeros(alone.shape, points.dtype), alone])

    def choose(tightness: Array, _: None) -> tuple[Array, Array]:
        members = nearest[jnp.argmax(tightness)]
        overlaps = (nearest[:, :, None] == members[None, None]).sum((1, 2))
        return jnp.where(4 * overlaps > size, -jnp.inf, tightness), worst[members]

    return lax.scan(choose, closeness.sum(1), length=4)[1]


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
    kept, parents = _without(ranking, neighbors, removed), children // 2
    return jnp.where(heir[parents] == parents, kept, jnp.where(children % 2 == 1, heir[parents], parents))


def _without(ranking: Ranking, neighbors: Array, removed: Array) -> Array:
    """Each row's label once the `removed` components are gone."""
    fallback = jnp.where(removed[ranking.second], neighbors[ranking.best], ranking.second)
    return jnp.where(removed[ranking.best], fallback, ranking.best)
