"""How much EM has left to gain, from the rate at which its steps shrink."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxem.core import trees
from jaxem.core.expectation import Expectation, slope
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats, divide

SLOWEST = 1 - 1e-4
"""The rate assumed of steps that do not shrink, as on a saddle, and of the first."""


class Rate(NamedTuple):
    """The previous step, and what it gained."""

    step: Any
    gain: Array


def initial_rate(params: Any) -> Rate:
    return Rate(trees.zeros_like(params), as_floats(0))


def remaining_gain(model: Model, q: Expectation, params: Any, previous: Rate, steady: bool) -> tuple[Array, Rate]:
    """Near an optimum each step is λ times the last, and the gains from here on add up to gain / (1 − λ).

    λ is the projection of this step on the last, not the ratio of their gains: steps that are mere rounding error do
    not shrink, but neither do they line up.
    """
    step, gradient = trees.subtract(params, q.params), slope(model, q, params)
    gain = jnp.abs(trees.dot(gradient, step))
    rate = jnp.where(previous.gain > 0, divide(trees.dot(gradient, previous.step), previous.gain), SLOWEST)
    return gain / (1 - jnp.clip(rate, 0, SLOWEST)) if steady else gain, Rate(step, gain)
