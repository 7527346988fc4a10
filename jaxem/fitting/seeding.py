"""Starting parameters: label a sample of the rows, then take an M step."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.core import hashing
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats, divide
from jaxem.core.rows import Block
from jaxem.core.rules import Hard
from jaxem.data.dataset import Dataset
from jaxem.data.sampling import subsample
from jaxem.data.table import Table
from jaxem.fitting.loop import for_each
from jaxem.fitting.programs import program
from jaxem.kernels.reductions import group_means, squared_distances
from jaxem.models.kmeans import KMeans, KMeansParams

METHODS = ("kmeans", "kmeans++", "rows", "assignments")
TURNS = ("kmeans", "kmeans++", "kmeans", "rows")
REGRESSION_TURNS = ("kmeans", "assignments", "rows", "assignments")
"""Lines that cross form no clusters."""
LLOYD_STEPS = 10
RUN = 256


def seed(model: Model, points: Table, key: Array, method: str | None, n_starts: int) -> Any:
    """Stacked parameters. With no `method`, the starts take turns at several."""
    clustering = model.clustering(points.n_columns)
    if clustering is not None:
        return from_labels(model, points, _labels(clustering, points, key, method, n_starts))
    if method not in (None, "assignments"):
        raise ValueError(f"This {type(model).__name__} has no clusters for init={method!r} to find. Leave out init.")
    return _at_random(model, points, key, n_starts)


@program()
def from_labels(model: Model, points: Table, labels: Array) -> Any:
    """Stacked parameters, from labels of shape (starts, points)."""
    clustering = model.clustering(points.n_columns)
    assert clustering is not None
    return for_each(
        lambda labels: model.from_clusters(clustering.seed(*_labeled(points, labels))),
        labels,
        model,
        Dataset((points,)),
    )


@program("n_starts")
def _at_random(model: Model, points: Table, key: Array, n_starts: int) -> Any:
    def one(start: tuple[Array, Array]) -> Any:
        return model.random_start(*_labeled(points, start[0]), start[1])

    starts = _labels(model, points, key, "assignments", n_starts), jax.random.split(key, n_starts)
    return for_each(one, starts, model, Dataset((points,)))


def _labeled(points: Table, labels: Array) -> tuple[Table, Block]:
    labeled = points.aside(labels if points.labels is None else jnp.where(points.labels < 0, labels, points.labels))
    return labeled, labeled.block()


@program("method", "n_starts")
def _labels(model: Model, sample: Table, key: Array, method: str | None, n_starts: int) -> Array:
    seeds = hashing.scramble(jax.random.bits(key, dtype=jnp.uint32), jnp.arange(n_starts))
    at_random = hashing.below(model.n_alive(), seeds[:, None], jnp.arange(sample.n_rows)[None])
    if method == "assignments":
        return at_random
    turns = REGRESSION_TURNS if model.support().n_responses else TURNS
    methods = [method or turns[start % len(turns)] for start in range(n_starts)]
    spread = jnp.array([each != "rows" for each in methods])
    steps = jnp.array([LLOYD_STEPS * (each == "kmeans") for each in methods])
    block, kmeans = sample.block(), KMeans(model.n_components, active=model.active)
    block = block._replace(x=model.embed(block.x))
    points = Table(block.x, block.weights, block.labels)
    # Each center that is chosen costs a pass, so thousands are chosen from fewer rows.
    few = subsample(points, max(24 * model.n_components, 2**26 // model.n_components))

    def lloyd(state: tuple[Array, KMeansParams, Array]) -> tuple[Array, KMeansParams, Array]:
        steps, centers, before = state
        q = points.expect(kmeans, centers, Hard())
        settled = q.bound - before <= 1e-5 * jnp.abs(q.bound)
        return jnp.where(settled, 0, steps - 1), kmeans.maximize(q), q.bound

    def one(start: tuple[Array, Array, Array]) -> Array:
        seed, spread, steps = start
        centers = KMeansParams(_choose_rows(few.block(), model.n_components, spread, seed))
        centers = lax.while_loop(lambda state: state[0] > 0, lloyd, (steps, centers, as_floats(-jnp.inf)))[1]
        return kmeans.predict(centers, points)

    labels = for_each(one, (seeds, spread, steps), model, Dataset((points,)))
    return jnp.where(np.array([each == "assignments" for each in methods])[:, None], at_random, labels)


def _choose_rows(block: Block, n_centers: int, spread: Array, seed: Array) -> Array:
    """Distinct rows, drawn by weight. With `spread`, by greedy k-means++ (Arthur and Vassilvitskii, 2007).

    A component that has labelled rows takes their mean instead.
    """
    points, weights, n_trials = block.x, block.weights, 2 + int(math.log(n_centers))
    uniforms = hashing.uniform(seed, jnp.arange(n_centers * n_trials)).reshape(n_centers, n_trials)

    def choose(nearest: Array, center: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        uniform, known, mean = center
        greedy = spread & jnp.isfinite(nearest[0])
        odds = jnp.where(greedy, divide(nearest, nearest.max()), nearest > 0)
        drawn = _draw(weights * (odds + 1e-20), uniform)  # Once every row is a center, any will do.
        candidates = jnp.where(known, mean[None], points[drawn])
        trials = jnp.minimum(nearest[None], squared_distances(points, candidates))
        best = jnp.where(greedy, jnp.argmin((trials * weights[None]).sum(1)), 0)
        return trials[best], candidates[best]

    def choose_all(known: Array, means: Array) -> Array:
        return lax.scan(choose, jnp.full_like(weights, jnp.inf), (uniforms, known, means))[1]

    if block.labels is None:
        return choose_all(jnp.zeros(n_centers, bool), jnp.zeros((n_centers, points.shape[1]), points.dtype))
    labeled, labels = weights * (block.labels >= 0), jnp.maximum(block.labels, 0)
    known = jax.ops.segment_sum(labeled, labels, n_centers) > 0
    order = jnp.argsort(~known)  # Known centers come first, so that the drawn ones keep away from them.
    return choose_all(known[order], group_means(points, labeled, labels, n_centers)[order])[jnp.argsort(order)]


def _draw(odds: Array, uniforms: Array) -> Array:
    """A position for each of `uniforms`. Running sums are slow, so a long vector's run is drawn first."""
    if len(odds) > 32 * RUN:
        runs = jnp.pad(odds, (0, -len(odds) % RUN)).reshape(-1, RUN)
        chosen = _draw(runs.sum(1), uniforms)
        within = hashing.uniform(0, uniforms * 2**23)
        return chosen * RUN + jax.vmap(_draw)(runs[chosen], within[:, None])[:, 0]
    cumulative = jnp.cumsum(odds)
    return jnp.sum(cumulative[None] < (uniforms * cumulative[-1])[:, None], axis=1)
