"""What the families share whose parameters are tables of probabilities."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxem.core import hashing, numbers
from jaxem.core.simplex import Simplex, invalid
from jaxem.families.family import Family
from jaxem.families.priors import pseudocounts

EMBEDDED = 64
"""Outcomes beyond so many are embedded by random signs, and not by an axis each."""


class Tallies(NamedTuple):
    counts: Array
    levels: Array
    """In the shape of the table. A missing value adds to none."""
    base: Array
    """The part of each component's log-densities that no parameter changes."""


class Tabular(Family):
    """Works on a table whose first axis is the components, and whose last one the outcomes of a distribution."""

    prior: Any

    continuous = False

    def table(self, params: Any) -> Array:
        return params.probs

    @abc.abstractmethod
    def params(self, table: Array) -> Any: ...

    def possible(self, table: Array) -> Any:
        """Which entries of the table are outcomes."""
        return True

    def pseudocounts(self, table: Array) -> Array:
        return pseudocounts(self.prior, table) * self.possible(table)

    def expected_log_prob(self, params: Any, statistics: Tallies) -> Array:
        return jnp.sum(statistics.levels * finite_log(self.table(params))) + statistics.base.sum()

    def log_prior(self, params: Any) -> Any:
        table = self.table(params)
        return 0.0 if self.prior is None else jnp.sum(self.pseudocounts(table) * finite_log(table))

    def maximize(self, params: Any, statistics: Tallies, fixed: Any) -> Any:
        simplex = self._simplex(params, fixed.probs)
        return self.params(simplex.maximize(statistics.levels, self.pseudocounts(simplex.old)))

    def hold(self, fixed: Any, old: Any, new: Any) -> Any:
        return new if fixed.probs is None else self.params(self._simplex(old, fixed.probs).settle(self.table(new)))

    def check_fixed(self, fixed: Any) -> None:
        """Any probability can be fixed alone."""

    def implied_statistics(self, params: Any, count: Array) -> Tallies:
        table = self.table(params)
        return Tallies(count, count.reshape(-1, *[1] * (table.ndim - 1)) * table, jnp.zeros_like(count))

    def unconstrain(self, params: Any, reference: Any) -> Array:
        return numbers.log_ratio(self.table(params), self.table(reference))

    def constrain(self, free: Array, reference: Any) -> Any:
        return self.params(self._simplex(reference).constrain(free))

    def faults(self, params: Any) -> dict[str, Array]:
        table = self.table(params)
        marked = jnp.where(self.possible(table) | (table == 0), table, -1)
        return {"Component {} has invalid probabilities.": invalid(marked)}

    def _simplex(self, params: Any, fixed: Array | None = None) -> Simplex:
        # The floor keeps possible a value that only new rows have. In all, it takes a rounding error's worth.
        table = self.table(params)
        if fixed is not None and fixed.ndim < table.ndim:
            fixed = jnp.broadcast_to(fixed[..., None], table.shape)
        return Simplex(table, fixed, self.possible(table), 2 * numbers.epsilon() / table.shape[-1])


def finite_log(table: Array) -> Array:
    """Finite even at 0, since the features that multiply it are mostly 0."""
    return jnp.log(jnp.maximum(table, jnp.finfo(table.dtype).tiny)) - jnp.log(table.sum(-1, keepdims=True))


def signs(outcomes: Array) -> Array:
    """A nearly orthogonal unit vector for each outcome, along a new last axis."""
    axes = jnp.arange(EMBEDDED).reshape(*[1] * outcomes.ndim, -1)
    return jnp.sign(hashing.uniform(hashing.scramble(0, outcomes)[..., None], axes) - 0.5) / EMBEDDED**0.5
