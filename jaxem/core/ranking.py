"""Each row's two best components: what sparse EM and the search for better optima go by."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import hashing
from jaxem.core.rules import argmax


class Ranking(NamedTuple):
    """One entry per row."""

    best: Array
    second: Array
    margin: Array
    """By how much the best component's log joint exceeds that of any other."""
    log_prob: Array


def best_few(probabilities: Array, top: int | None) -> Array | tuple[Array, ...]:
    """The `top` largest along the last axis and their positions or, with `None`, all of them as they are."""
    return probabilities if top is None else tuple(lax.top_k(probabilities, top))


def rank(scores: Array, log_prob: Array, seeds: Array | None = None) -> Ranking:
    """From log joints of shape (components, rows).

    With a seed for each row, the two are drawn from its posterior without replacement, and the margin may be negative.
    """
    position = jnp.arange(len(scores))[:, None]
    order = scores if seeds is None else scores - jnp.log(-jnp.log(hashing.uniform(seeds[None], position)))
    best = argmax(order)
    is_best = position == best[None]
    margin = jnp.where(is_best, scores, -jnp.inf).max(0) - jnp.where(is_best, -jnp.inf, scores).max(0)
    return Ranking(best, argmax(jnp.where(is_best, -jnp.inf, order)), margin, log_prob)
