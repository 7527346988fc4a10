"""Random bits as a function of a counter, so that a row's draws depend on its number and not on its block."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxem.core.numbers import float_type


def scramble(seed: ArrayLike, values: ArrayLike) -> Array:
    """A 32-bit hash, from the finalizer of MurmurHash3. It costs a fraction of a draw from `jax.random`."""
    bits = jnp.asarray(values).astype(jnp.uint32) * jnp.uint32(0x9E3779B1) + jnp.asarray(seed).astype(jnp.uint32)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
    return bits ^ (bits >> 16)


def uniform(seed: ArrayLike, values: ArrayLike) -> Array:
    """Strictly between 0 and 1."""
    return ((scramble(seed, values) >> 9).astype(float_type()) + 0.5) / 2**23


def below(limit: ArrayLike, seed: ArrayLike, values: ArrayLike) -> Array:
    """Integers from 0 up to but not including `limit`, or 0 where that is 0."""
    return (scramble(seed, values) >> 1).astype(jnp.int32) % jnp.maximum(limit, 1)
