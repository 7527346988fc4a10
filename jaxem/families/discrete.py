"""Binary and categorical columns, independent within a component: latent class analysis and naive Bayes."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core import numbers
from jaxem.core.checks import check_columns, check_count, check_shape, check_type
from jaxem.core.rows import Block
from jaxem.core.trees import pytree, static
from jaxem.families.family import Family, Form, linear_form

T = TypeVar("T")


class BernoulliParams(NamedTuple):
    probs: Array
    """(components, columns): the probability of a 1."""


class CategoricalParams(NamedTuple):
    probs: Array
    """(components, columns, categories), with zeros after the last category of a column that has fewer."""


class Tallies(NamedTuple):
    counts: Array
    levels: Array
    """(components, columns, categories). A missing value adds to none."""


class Discrete(Family):
    """Works on tables of probabilities, of shape (components, columns, categories)."""

    continuous = False

    @abc.abstractmethod
    def sizes(self, n_columns: int) -> np.ndarray:
        """The number of categories in each column."""

    @abc.abstractmethod
    def table(self, params: Any) -> Array: ...

    @abc.abstractmethod
    def params(self, table: Array) -> Any: ...

    def with_form(self, params: Any, log_weights: Array, load: float, use: Callable[[Form], T]) -> T:
        table = self.table(params)
        column, level = np.nonzero(self._exists(table.shape[1]))

        def features(x: Array) -> Array:
            # The first is always 1: a column of zeros, compared with 0.
            padded = jnp.concatenate([jnp.zeros_like(x[:, :1].T), x.T])
            return (padded[np.r_[0, column + 1]] == np.r_[0, level][:, None].astype(x.dtype)).astype(x.dtype).T

        def finish(count: Array, sums: Array) -> Tallies:
            return Tallies(count, jnp.zeros_like(table).at[:, column, level].set(sums[:, 1:]))

        coefficients = jnp.concatenate([log_weights[:, None], _log(table)[:, column, level]], axis=1)
        return use(linear_form(features, coefficients, None, finish))

    def expected_log_prob(self, params: Any, statistics: Tallies) -> Array:
        return jnp.sum(statistics.levels * _log(self.table(params)))

    def maximize(self, params: Any, statistics: Tallies) -> Any:
        observed = statistics.levels.sum(2, keepdims=True)
        return self._floored(jnp.where(observed > 0, numbers.divide(statistics.levels, observed), self.table(params)))

    def implied_statistics(self, params: Any, count: Array) -> Tallies:
        return Tallies(count, count[:, None, None] * self.table(params))

    def unconstrain(self, params: Any, reference: Any) -> Array:
        return numbers.log_ratio(self.table(params), self.table(reference))

    def constrain(self, free: Array, reference: Any) -> Any:
        return self._floored(numbers.tilt(free, self.table(reference)))

    def faults(self, params: Any) -> dict[str, Array]:
        table = self.table(params)
        in_range = jnp.where(self._exists(table.shape[1])[None], table >= 0, table == 0).all(2)
        return {"Component {} has invalid probabilities.": ~(in_range & (jnp.abs(table.sum(2) - 1) < 0.02)).all(1)}

    def admits(self, x: Array) -> Array:
        return jnp.isnan(x) | ((x >= 0) & (x < self.sizes(x.shape[1])[None]) & (x == jnp.floor(x)))

    def row_cost(self, n_columns: int) -> int:
        return 1 + int(self.sizes(n_columns).sum())

    def n_parameters(self, params: Any) -> int:
        n_components, n_columns = params.probs.shape[:2]
        return n_components * int((self.sizes(n_columns) - 1).sum())

    def embed(self, x: Array) -> Array:
        sizes = self.sizes(x.shape[1])
        column, level = np.nonzero(self._exists(x.shape[1]))
        return jnp.where(jnp.isnan(x[:, column]), 1 / sizes[column][None], x[:, column] == level[None]).astype(x.dtype)

    def rough(self, block: Block, n_components: int) -> Any:
        exists = self._exists(block.x.shape[1])
        uniform = numbers.as_floats(exists / exists.sum(1, keepdims=True))
        return self.params(jnp.broadcast_to(uniform, (n_components, *exists.shape)))

    def sample(self, params: Any, key: Array, components: Array) -> Array:
        keys, columns = jax.random.split(key, params.probs.shape[1]), numbers.log(self.table(params)).swapaxes(0, 1)
        return jax.lax.map(lambda each: jax.random.categorical(each[0], each[1][components]), (keys, columns)).T

    def _exists(self, n_columns: int) -> np.ndarray:
        sizes = self.sizes(n_columns)
        return np.arange(sizes.max()) < sizes[:, None]

    def _floored(self, table: Array) -> Any:
        """EM never leaves a probability of exactly 0, and a new row with that value would be impossible."""
        floored = jnp.where(self._exists(table.shape[1])[None], jnp.maximum(table, numbers.epsilon()), 0)
        return self.params(floored / floored.sum(2, keepdims=True))


@pytree
class Bernoulli(Discrete):
    """Columns of 0 and 1, with NaN for a missing value. The parameters are `BernoulliParams`.

    >>> model = jaxem.Mixture(jaxem.Bernoulli(), 2)
    """

    description = "0 or 1"

    def sizes(self, n_columns: int) -> np.ndarray:
        return np.full(n_columns, 2)

    def table(self, params: BernoulliParams) -> Array:
        return jnp.stack([1 - params.probs, params.probs], axis=2)

    def params(self, table: Array) -> BernoulliParams:
        return BernoulliParams(table[:, :, 1])

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> BernoulliParams:
        check_type("The components' parameters", params, BernoulliParams, "BernoulliParams(probs)")
        probs = jnp.asarray(params.probs, numbers.float_type())
        n_columns = check_columns(probs, 2, n_columns)
        check_shape("probs", probs, (n_components, n_columns), f"{n_components} components in {n_columns} columns")
        return BernoulliParams(probs)


@pytree
class Categorical(Discrete):
    """Columns of categories, counted from 0, with NaN for a missing value. The parameters are `CategoricalParams`.

    `n_categories` is one number for all columns, or one for each.

    >>> model = jaxem.Mixture(jaxem.Categorical([3, 2, 2, 3]), 2)
    """

    n_categories: int | Sequence[int] = static()

    description = "a category, counted from 0 and below n_categories"

    def __post_init__(self) -> None:
        sizes = np.asarray(self.n_categories).tolist()
        for size in sizes if isinstance(sizes, list) else [sizes]:
            check_count("n_categories", size)
        object.__setattr__(self, "n_categories", tuple(sizes) if isinstance(sizes, list) else sizes)

    def sizes(self, n_columns: int) -> np.ndarray:
        if isinstance(self.n_categories, tuple) and len(self.n_categories) != n_columns:
            raise ValueError(f"n_categories is for {len(self.n_categories)} columns, but there are {n_columns}.")
        return np.broadcast_to(self.n_categories, n_columns)

    def table(self, params: CategoricalParams) -> Array:
        return params.probs

    def params(self, table: Array) -> CategoricalParams:
        return CategoricalParams(table)

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> CategoricalParams:
        check_type("The components' parameters", params, CategoricalParams, "CategoricalParams(probs)")
        probs = jnp.asarray(params.probs, numbers.float_type())
        n_columns = check_columns(probs, 3, n_columns)
        shape = n_components, *self._exists(n_columns).shape
        check_shape("probs", probs, shape, f"{n_components} components in {n_columns} columns")
        return CategoricalParams(probs)


def _log(table: Array) -> Array:
    """Finite even at 0, since the features that multiply it are mostly 0."""
    return jnp.log(jnp.maximum(table, jnp.finfo(table.dtype).tiny)) - jnp.log(table.sum(2, keepdims=True))
