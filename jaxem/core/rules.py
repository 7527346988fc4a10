"""E rules: how the log joints of one row become a distribution q over its latent value."""

import abc

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.core.rows import Block
from jaxem.core.trees import pytree


class Rule(abc.ABC):
    @abc.abstractmethod
    def weigh(self, scores: Array, block: Block, key: Array | None) -> tuple[Array, Array]:
        """From log joints (components, rows), return q in the same shape and each row's bound."""


@pytree
class Soft(Rule):
    """q is the posterior, and the bound is the log-likelihood."""

    def weigh(self, scores: Array, block: Block, key: Array | None) -> tuple[Array, Array]:
        return softmax(scores)


@pytree
class Hard(Rule):
    """q is certain of the best component, and the bound is that component's log joint."""

    def weigh(self, scores: Array, block: Block, key: Array | None) -> tuple[Array, Array]:
        return jax.nn.one_hot(argmax(scores), len(scores), dtype=scores.dtype, axis=0), scores.max(0)


def softmax(scores: Array) -> tuple[Array, Array]:
    """The softmax and the log-sum-exp over the leading axis."""
    peak = lax.stop_gradient(scores.max(0))
    below = scores - peak
    # Odds far under the peak count for nothing, and their products would be slow denormal numbers.
    cutoff = 0.7 * float(np.log(np.finfo(scores.dtype).tiny))
    odds = jnp.where(below < cutoff, 0, jnp.exp(jnp.maximum(below, cutoff)))
    normalizer = odds.sum(0)
    return odds * (1 / normalizer), peak + jnp.log(normalizer)


def argmax(scores: Array) -> Array:
    """The first maximum along the leading axis."""
    if len(scores) <= 32:
        return jnp.argmax(scores, 0).astype(jnp.int32)
    # Over a longer axis `jnp.argmax` does not vectorize on a CPU, and two plain reductions are five times faster.
    position = lax.broadcasted_iota(scores.dtype, scores.shape, 0)
    return jnp.where(scores == scores.max(0), position, len(scores) - 1).min(0).astype(jnp.int32)
