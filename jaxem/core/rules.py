"""E rules: how the log joints of one row become a distribution q over its latent value."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.core import hashing
from jaxem.core.numbers import log, weighted
from jaxem.core.trees import pytree


class Rule(abc.ABC):
    """An E rule. Subclasses are pytrees."""

    @abc.abstractmethod
    def weigh(self, scores: Array, numbers: Array, key: Array | None) -> tuple[Array, Array]:
        """From log joints (components, rows), return q in the same shape and each row's bound.

        `numbers` gives each row a number, on which its draws depend. Inside a dynamic program, a row is one choice.
        """


@pytree
class Soft(Rule):
    """q is the posterior, and the bound is the log-likelihood."""

    def weigh(self, scores: Array, numbers: Array, key: Array | None) -> tuple[Array, Array]:
        return softmax(scores)


@pytree
class Hard(Rule):
    """q is certain of the best component, and the bound is that component's log joint."""

    def weigh(self, scores: Array, numbers: Array, key: Array | None) -> tuple[Array, Array]:
        return jax.nn.one_hot(argmax(scores), len(scores), dtype=scores.dtype, axis=0), scores.max(0)


@pytree
class Tempered(Rule):
    """q is the posterior to the power 1 / `temperature`. In the bound, its entropy counts `temperature` times."""

    temperature: Any

    def weigh(self, scores: Array, numbers: Array, key: Array | None) -> tuple[Array, Array]:
        q, bounds = softmax(scores * (1 / self.temperature))
        return q, bounds * self.temperature


@pytree
class Sampled(Rule):
    """The statistics are those of `draws` draws from each row's posterior. The bound is the log-likelihood."""

    draws: Any = 1

    def weigh(self, scores: Array, numbers: Array, key: Array | None) -> tuple[Array, Array]:
        if key is None:
            raise ValueError("The Sampled rule needs a key.")
        posterior, bounds = softmax(scores)
        upper = jnp.cumsum(lax.stop_gradient(posterior), axis=0)
        seeds = hashing.scramble(jax.random.bits(key, dtype=jnp.uint32), numbers)

        def tally(draw: Array, reached: Array) -> Array:
            return reached + ((hashing.uniform(seeds, draw) * upper[-1])[None] <= upper)

        draws = jnp.maximum(jnp.asarray(self.draws).astype(jnp.int32), 1)
        reached = lax.fori_loop(0, draws, tally, jnp.zeros_like(upper))
        # Rounding can leave the running sums out of order.
        return jnp.diff(lax.cummax(reached), axis=0, prepend=0) / draws, bounds


@pytree
class Given(Rule):
    """q is `responsibilities`, of shape (rows, components), whatever the parameters."""

    responsibilities: Array

    def weigh(self, scores: Array, numbers: Array, key: Array | None) -> tuple[Array, Array]:
        q = self.responsibilities[numbers].T
        return q, weighted(q, scores - log(q)).sum(0)


def given_labels(scores: Array, labels: Array | None) -> Array:
    """Rule out every other component for the rows that have a label."""
    if labels is None:
        return scores
    possible = (labels[None] < 0) | (labels[None] == jnp.arange(len(scores))[:, None])
    return jnp.where(possible, scores, -jnp.inf)


def softmax(scores: Array) -> tuple[Array, Array]:
    """The softmax and the log-sum-exp over the leading axis."""
    peak = lax.stop_gradient(scores.max(0, keepdims=True))
    below = scores - peak
    # Odds far under the peak count for nothing, and their products would be slow denormal numbers.
    odds = jnp.where(below < 0.7 * float(np.log(np.finfo(scores.dtype).tiny)), 0, jnp.exp(below))
    normalizer = odds.sum(0, keepdims=True)
    return odds * (1 / normalizer), (peak + jnp.log(normalizer))[0]


def argmax(scores: Array) -> Array:
    """The first maximum along the leading axis."""
    if len(scores) <= 32:
        return jnp.argmax(scores, 0).astype(jnp.int32)
    # Over a longer axis `jnp.argmax` does not vectorize on a CPU. So 16 slabs compete first, and then their winners.
    depth = -(-len(scores) // 16)
    slabs = jnp.pad(scores, [(0, 16 * depth - len(scores)), (0, 0)], constant_values=-jnp.inf).reshape(16, depth, -1)
    best, slab = lax.reduce(
        (lax.stop_gradient(slabs), lax.broadcasted_iota(jnp.int32, slabs.shape, 0)),
        (scores.dtype.type(-np.inf), np.int32(0)),
        lambda a, b: (jnp.maximum(a[0], b[0]), jnp.where((b[0] > a[0]) | ((b[0] == a[0]) & (b[1] < a[1])), b[1], a[1])),
        (0,),
    )
    position = slab * depth + lax.broadcasted_iota(jnp.int32, slab.shape, 0)
    return jnp.where(best == best.max(0, keepdims=True), position, len(scores) - 1).min(0)
