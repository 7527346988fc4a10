"""The working precision, and arithmetic that is safe at zero, gradients included."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


def float_type() -> np.dtype:
    """float32, or float64 under `jax_enable_x64`."""
    return jax.dtypes.canonicalize_dtype(float)


def epsilon() -> float:
    return float(np.finfo(float_type()).eps)


def largest_value() -> float:
    """Beyond this, sums of squares could overflow."""
    return float(np.finfo(float_type()).max) ** 0.4


def as_floats(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, float_type()), tree)


def divide(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """The quotient, or 0 where the denominator is 0."""
    zero = jnp.equal(denominator, 0)
    return jnp.where(zero, 0, numerator / jnp.where(zero, 1, denominator))


def log(x: Array) -> Array:
    """The logarithm, with a gradient of 0 at 0."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def weighted(weights: Array, logs: Array) -> Array:
    """The product, in which a weight of 0 silences even an infinite logarithm."""
    return weights * jnp.where(weights == 0, 0, logs)


def normalized_log(probabilities: Array) -> Array:
    """Logarithms along the last axis, blind to a common factor, so that gradients stay on the simplex."""
    return log(probabilities) - jnp.log(probabilities.sum(-1, keepdims=True))


def log_ratio(probabilities: Array, reference: Array) -> Array:
    """Unconstrained coordinates for probabilities; `tilt` is the inverse. Zeros in `reference` stay zero."""
    return jnp.log(jnp.maximum(divide(probabilities, reference), np.finfo(float_type()).tiny)) * (reference > 0)


def tilt(free: Array, reference: Array) -> Array:
    return jax.nn.softmax(log(reference) + free)
