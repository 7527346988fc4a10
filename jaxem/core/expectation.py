"""The result of an E step, and the evidence lower bound that it defines."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxem.core import trees
from jaxem.core.numbers import as_floats

if TYPE_CHECKING:
    from jaxem.core.model import Model


class Expectation(NamedTuple):
    """All that the ELBO needs to know of the data and of q. Everything but `params` adds up over rows."""

    statistics: Any
    """Expected sufficient statistics, measured about `params`."""
    bound: Array
    """The expected log joint at `params`, plus the entropy of q."""
    weight: Array
    """The total weight of the rows or, for sequences, of their steps."""
    params: Any
    """The parameters that the statistics and the bound were taken at."""

    @classmethod
    def of(cls, sums: Any, params: Any) -> Expectation:
        """From the fields that add up."""
        return cls._make((*sums, params))

    def times(self, factor: ArrayLike) -> Expectation:
        """The expectation of `factor` copies of the rows."""
        return Expectation(*trees.scale(self[:3], factor), self.params)

    def plus(self, other: Expectation) -> Expectation:
        """The expectation of both sets of rows. Unless they are at the same parameters it is NaN: `restate` one."""
        sums = trees.add(self[:3], other[:3])
        if not trees.identical(self.params, other.params):
            same = jnp.stack(jax.tree.leaves(jax.tree.map(jnp.array_equal, self.params, other.params))).all()
            sums = jax.tree.map(lambda leaf: jnp.where(same, leaf, jnp.nan), sums)
        return Expectation.of(sums, self.params)

    def __add__(self, other: Any) -> NoReturn:
        raise TypeError("Expectations add by q.plus(other).")

    def __mul__(self, other: Any) -> NoReturn:
        raise TypeError("An expectation scales by q.times(factor).")

    def __rmul__(self, other: Any) -> NoReturn:
        self.__mul__(other)


def elbo(model: Model, params: Any, q: Expectation) -> Array:
    """E_q[log p(x, z | params)] + H(q) + log p(params): the one function that every algorithm climbs."""
    return _bound_at(model, params, q) + model.log_prior(params)


def merge(qs: Expectation) -> Expectation:
    """Add up expectations that were taken at the same parameters, stacked along a leading axis by `vmap` or `scan`.

    Examples:
        >>> model, params, x = example
        >>> qs = jax.vmap(lambda batch: jaxem.e_step(model, params, batch))(x.reshape(4, 50, 2))
        >>> float(jaxem.merge(qs).weight)
        200.0
    """
    return Expectation(*trees.total(qs[:3]), trees.take(qs.params, 0))


def zero_expectation(model: Model, params: Any) -> Expectation:
    """The expectation of no rows."""
    return Expectation(trees.zeros_like(model.implied_statistics(params)), as_floats(0), as_floats(0), params)


def restate(model: Model, q: Expectation, params: Any) -> Expectation:
    """The same q, measured about other parameters, so that it can be added to expectations taken there."""
    return Expectation(model.restate(q, params), _bound_at(model, params, q), q.weight, params)


def slope(model: Model, q: Expectation, params: Any) -> Any:
    """The ELBO's gradient halfway from `q.params` to `params`.

    Its product with the step is the step's gain, to third order. Near an optimum that gain is far too small to be seen
    in the difference of two float32 totals.
    """
    return jax.grad(elbo, argnums=1)(model, trees.blend(q.params, params, 0.5), q)


def gain(model: Model, q: Expectation, params: Any) -> Array:
    """The size of the ELBO's change on a small step from `q.params` to `params`."""
    return abs(trees.dot(slope(model, q, params), trees.subtract(params, q.params)))


def _bound_at(model: Model, params: Any, q: Expectation) -> Array:
    if params is q.params:
        return q.bound
    return q.bound + (model.expected_log_joint(params, q) - model.expected_log_joint(q.params, q))
