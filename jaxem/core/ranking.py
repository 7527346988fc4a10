"""Each row's two best components: what sparse EM and the search for better optima go by."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxem.core.rules import argmax


class Ranking(NamedTuple):
    """One entry per row."""

    best: Array
    second: Array
    margin: Array
    """By how much the best component's log joint exceeds the second's."""
    log_prob: Array


def rank(scores: Array, log_prob: Array) -> Ranking:
    """From log joints of shape (components, rows)."""
    best = argmax(scores)
    others = jnp.where(jnp.arange(len(scores))[:, None] == best[None], -jnp.inf, scores)
    return Ranking(best, argmax(others), scores.max(0) - others.max(0), log_prob)
