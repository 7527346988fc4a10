"""Probabilities along a last axis: their M step, their unconstrained coordinates and their checks."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxem.core import numbers


class Simplex(NamedTuple):
    """The distributions that may follow `old`."""

    old: Array
    fixed: Array | None = None
    possible: Any = True
    """The other entries are 0."""
    floor: Any = 0.0
    """EM never leaves a probability of exactly 0."""

    def maximize(self, counts: Array, pseudocounts: Any = 0.0) -> Array:
        """A distribution without counts stays as it is."""
        # Sparse EM subtracts statistics, and may round below 0.
        counts = jnp.where(self._free, jnp.maximum(counts, 0) + pseudocounts, 0)
        total = counts.sum(-1, keepdims=True)
        return self.settle(jnp.where(total == 0, self.old, numbers.divide(counts, total)))

    def constrain(self, free: Array) -> Array:
        """The inverse of `numbers.log_ratio(·, old)`."""
        return self.settle(numbers.tilt(free, self.old))

    def settle(self, shares: Array) -> Array:
        """Share out what the fixed entries leave."""
        shares = jnp.where(self._free, jnp.where(shares < self.floor, self.floor, shares), 0)
        shares = numbers.divide(shares, shares.sum(-1, keepdims=True))
        if self.fixed is None:
            return shares
        left = jnp.maximum(1 - jnp.where(self.fixed, self.old, 0).sum(-1, keepdims=True), 0)
        return jnp.where(self.fixed, self.old, left * shares)

    @property
    def _free(self) -> Any:
        return self.possible if self.fixed is None else self.possible & ~self.fixed


def expected_log(counts: Array, probabilities: Array) -> Array:
    return numbers.weighted(counts, numbers.normalized_log(probabilities)).sum()


def invalid(probabilities: Array) -> Array:
    """For each entry of the leading axis, or for all of a vector, whether it holds no distribution."""
    sound = (probabilities >= 0).all(-1) & (jnp.abs(probabilities.sum(-1) - 1) <= 0.02)
    return ~sound.reshape(len(probabilities) if probabilities.ndim > 1 else 1, -1).all(1)
