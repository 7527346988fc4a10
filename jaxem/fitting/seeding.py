"""Starting parameters: label a sample of the rows, then take an M step."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core.model import Model
from jaxem.core.numbers import divide, float_type
from jaxem.core.rules import Hard
from jaxem.data.passes import expect
from jaxem.data.sampling import scramble
from jaxem.data.table import Table
from jaxem.kernels.reductions import squared_distances
from jaxem.models.kmeans import KMeans, KMeansParams

METHODS = ("kmeans", "kmeans++", "rows", "assignments")
LLOYD_STEPS = 10


def sample_size(model: Model, n_columns: int) -> int:
    """Rows enough to seed on: a few for each parameter."""
    return max(8192, 32 * model.n_components, 4 * model.row_cost(n_columns) // n_columns)


def seed(model: Model, method: str, sample: Table, key: Array) -> Any:
    block = sample.block()
    bits = jax.random.bits(key, dtype=jnp.uint32)
    if method == "assignments":
        labels = (scramble(bits, jnp.arange(sample.n_rows)) % model.n_components).astype(jnp.int32)
    else:
        points, kmeans = Table(model.embed(block.x), block.weights), KMeans(model.n_components)
        centers = KMeansParams(_choose_rows(points.x, block.weights, model.n_components, method != "rows", bits))
        if method == "kmeans":
            centers = lax.fori_loop(0, LLOYD_STEPS, lambda _, c: kmeans.maximize(expect(kmeans, c, points, Hard())), centers)
        labels = kmeans.predict(centers, points)
    return from_labels(model, sample, labels)


def from_labels(model: Model, sample: Table, labels: Array) -> Any:
    labeled = dataclasses.replace(sample, labels=labels)
    return model.seed(labeled, labeled.block())


def _choose_rows(points: Array, weights: Array, n_centers: int, spread: bool, bits: Array) -> Array:
    """Distinct rows, drawn by weight. With `spread`, by greedy k-means++ (Arthur and Vassilvitskii, 2007)."""
    n_trials = 2 + int(math.log(n_centers)) if spread else 1
    draws = scramble(bits, jnp.arange(n_centers * n_trials)).reshape(n_centers, n_trials)
    uniforms = ((draws >> 8).astype(float_type()) + 0.5) / 2**24

    def choose(nearest: Array, uniform: Array) -> tuple[Array, Array]:
        first = jnp.isinf(nearest[0])
        odds = weights * jnp.where(first, 1, divide(nearest, nearest.max()) if spread else nearest > 0)
        cumulative = jnp.cumsum(jnp.where(odds.any(), odds, weights))
        drawn = jnp.sum(cumulative[None] < (jnp.where(first, uniform[0], uniform) * cumulative[-1])[:, None], axis=1)
        trials = jnp.minimum(nearest[None], squared_distances(points, points[drawn]))
        best = jnp.argmin((trials * weights[None]).sum(1))
        return trials[best], points[drawn[best]]

    return lax.scan(choose, jnp.full_like(weights, jnp.inf), uniforms)[1]
