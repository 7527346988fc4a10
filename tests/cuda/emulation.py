"""The fused kernel's arithmetic without a card: exactly but slowly, or quickly and to the same accuracy.

As a plugin, `pytest -p tests.cuda.emulation` runs any tests with that rounding in every pass that could have it.
"""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import pytest

from jaxem.families.gaussian import forms
from jaxem.kernels.fused import Products, choice
from jaxem.kernels.fused.packing import halves


@pytest.fixture(autouse=True, scope="session")
def _everywhere():
    with in_place_of_the_kernel(rounded_sums):
        yield


@contextlib.contextmanager
def in_place_of_the_kernel(sums):
    """Send passes of any size to `sums`, on any device."""
    jax.clear_caches()
    try:
        with (
            mock.patch.multiple(choice, available=lambda: True, fused_sums=sums, FEWEST_ROWS=0),
            mock.patch.object(jax.lax, "platform_dependent", lambda cuda, default: cuda()),
            mock.patch.object(forms, "SMALL", 0),
        ):
            yield
    finally:
        jax.clear_caches()


def interpreter():
    """The `interpret` argument that looks for races. jax 0.11 only prints those it finds, as "RACE DETECTED"."""
    from jax.experimental.pallas import mosaic_gpu

    return mosaic_gpu.InterpretGPUParams(detect_races=True)


def rounded_sums(x, weights, center, coefficients, features, *, hard=False, **_):
    """A stand-in for `fused_sums` that rounds the same operands, in plain jax of any version."""
    weights = jnp.ones(len(x), jnp.float32) if weights is None else weights
    y = x.astype(jnp.float32) if center is None else x.astype(jnp.float32) - center.reshape(1, -1)
    y = jnp.where(weights[:, None] == 0, 0, y)
    values = features(jnp.add(*halves(y)) if isinstance(features, Products) else y)[:, 1:]
    slopes = coefficients[:, 1:]
    scores = _product(values, slopes.T) + coefficients[None, :, 0]
    if hard:
        responsibilities, bounds = jax.nn.one_hot(scores.argmax(1), len(slopes), dtype=scores.dtype), scores.max(1)
    else:
        responsibilities, bounds = jax.nn.softmax(scores, 1), jax.nn.logsumexp(scores, 1)
    shares = responsibilities * weights[:, None]
    sums = _product(shares.T, values)
    bound = jnp.sum(weights * bounds) + jnp.sum((slopes - jnp.add(*halves(slopes))) * sums)
    return jnp.concatenate([jnp.add(*halves(shares)).sum(0)[:, None], sums], axis=1), bound


def _product(a, b):
    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return sum(jnp.dot(*pair, precision="highest") for pair in [(a_low, b_high), (a_high, b_low), (a_high, b_high)])
