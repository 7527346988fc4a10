"""Differences of nearly equal terms, computed without the cancellation."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

SERIES_FROM = 10


def log_ratio(a: Array, b: Array) -> Array:
    """log(a / b), to full relative precision even where they are close."""
    return jnp.where(2 * a > b, jnp.log1p(jnp.maximum((a - b) / b, -0.5)), jnp.log(a / b))


def divergence(x: Array, rate: Array) -> Array:
    """x log(x / rate) − x + rate, for x ≥ 0: by how much a Poisson count is less likely than at the rate x."""
    gap = (rate - x) / (rate + x)
    series = gap * (rate - x) - 2 * x * gap**3 * (1 / 3 + gap**2 * (1 / 5 + gap**2 * (1 / 7 + gap**2 / 9)))
    return jnp.where(jnp.abs(gap) < 0.03, series, (rate - x) - x * log_ratio(rate, jnp.where(x > 0, x, 1)))


def log_factorial(x: Array) -> Array:
    """Of whole numbers. It costs a fraction of `lgamma`."""
    return stirling_rest(x) + x * (jnp.log(jnp.maximum(x, 1)) - 1)


def stirling_rest(x: Array) -> Array:
    """log(x!) − x log(x) + x, of whole numbers."""
    large = jnp.maximum(x, SERIES_FROM)
    rest = jnp.log(2 * math.pi * large) / 2 + _stirling_series(large)
    for n in range(SERIES_FROM):  # A chain of choices vectorizes, and a lookup does not.
        rest = jnp.where(x == n, math.lgamma(n + 1) - n * math.log(max(n, 1)) + n, rest)
    return rest


def gamma_peak(shape: Array) -> Array:
    """a log(a) − a − log Γ(a): the log-density at 1 of the gamma distribution with shape a and mean 1."""
    small, large = jnp.minimum(shape, SERIES_FROM + 1), jnp.maximum(shape, SERIES_FROM - 1)
    series = jnp.log(large / (2 * math.pi)) / 2 - _stirling_series(large)
    return jnp.where(shape < SERIES_FROM, small * (jnp.log(small) - 1) - lax.lgamma(small), series)


def log_gap(shape: Array) -> Array:
    """log(a) − ψ(a): the log of a gamma variable's mean, less the mean of its log."""
    square = shape**-2
    series = 1 / (2 * shape) + square * jnp.polyval(
        np.array([1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12], shape.dtype), square
    )
    return jnp.where(shape < SERIES_FROM, jnp.log(shape) - lax.digamma(shape), series)


def gamma_shape(gap: Array, extra: Array | float = 0.0) -> Array:
    """The shape a at which log(a + extra) − ψ(a) is `gap`."""

    def improve(_: Array, shape: Array) -> Array:
        # The numerator hardly depends on the shape, so each step gains about a digit.
        return shape * (log_gap(shape) + jnp.log1p(extra / shape)) / gap

    return lax.fori_loop(0, 20, improve, (0.6 + extra) / gap)


def _stirling_series(x: Array) -> Array:
    inverse = 1 / x
    square = inverse * inverse
    return inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188))))
