"""Starting parameters: label a sample of the rows, then take an M step."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import hashing
from jaxem.core.model import Model
from jaxem.core.numbers import divide
from jaxem.core.rows import Block
from jaxem.core.rules import Hard
from jaxem.data.table import Table
from jaxem.fitting.loop import for_each
from jaxem.kernels.reductions import group_means, squared_distances
from jaxem.models.kmeans import KMeans, KMeansParams

METHODS = ("kmeans", "kmeans++", "rows", "assignments")
LLOYD_STEPS = 10


def seed(model: Model, sample: Table, key: Array, method: str | None, n_starts: int) -> Any:
    """Stacked parameters. With no `method`, the starts take turns at the ones that choose centers."""
    return from_labels(model, sample, _labels(model, sample, key, method, n_starts))


@jax.jit
def from_labels(model: Model, sample: Table, labels: Array) -> Any:
    """Stacked parameters, from labels of shape (starts, rows)."""

    def one(labels: Array) -> Any:
        labeled = sample.aside(labels if sample.labels is None else jnp.where(sample.labels < 0, labels, sample.labels))
        return model.seed(labeled, labeled.block())

    return for_each(one, labels, model, sample)


@functools.partial(jax.jit, static_argnames=("method", "n_starts"))
def _labels(model: Model, sample: Table, key: Array, method: str | None, n_starts: int) -> Array:
    seeds = hashing.scramble(jax.random.bits(key, dtype=jnp.uint32), jnp.arange(n_starts))
    if method == "assignments":
        return hashing.below(model.n_components, seeds[:, None], jnp.arange(sample.n_rows)[None])
    methods = [method or ("kmeans", "kmeans++", "kmeans", "rows")[start % 4] for start in range(n_starts)]
    spread = jnp.array([each != "rows" for each in methods])
    steps = jnp.array([LLOYD_STEPS * (each == "kmeans") for each in methods])
    block, kmeans = sample.block(), KMeans(model.n_components)
    block = block._replace(x=model.embed(block.x))
    points = Table(block.x, block.weights, block.labels)

    def lloyd(_: Array, centers: KMeansParams) -> KMeansParams:
        return kmeans.maximize(points.expect(kmeans, centers, Hard()))

    def one(start: tuple[Array, Array, Array]) -> Array:
        seed, spread, steps = start
        centers = KMeansParams(_choose_rows(block, model.n_components, spread, seed))
        return kmeans.predict(lax.fori_loop(0, steps, lloyd, centers), points)

    return for_each(one, (seeds, spread, steps), model, sample)


def _choose_rows(block: Block, n_centers: int, spread: Array, seed: Array) -> Array:
    """Distinct rows, drawn by weight. With `spread`, by greedy k-means++ (Arthur and Vassilvitskii, 2007).

    A component that has labelled rows takes their mean instead.
    """
    points, weights, n_trials = block.x, block.weights, 2 + int(math.log(n_centers))
    uniforms = hashing.uniform(seed, jnp.arange(n_centers * n_trials)).reshape(n_centers, n_trials)

    def choose(nearest: Array, center: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        uniform, known, mean = center
        greedy = spread & jnp.isfinite(nearest[0])
        odds = weights * jnp.where(greedy, divide(nearest, nearest.max()), nearest > 0)
        cumulative = jnp.cumsum(jnp.where(odds.any(), odds, weights))
        drawn = jnp.sum(cumulative[None] < (uniform * cumulative[-1])[:, None], axis=1)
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
