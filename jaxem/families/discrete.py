"""Binary and categorical columns, independent within a component: latent class analysis and naive Bayes."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core import numbers
from jaxem.core.checks import check_arrays, check_by_column, check_columns, check_count, check_prior, check_shapes
from jaxem.core.rows import Block, Rows
from jaxem.core.trees import pytree, static
from jaxem.families.family import Form, linear_form, lookup_form
from jaxem.families.priors import BetaPrior, DirichletPrior, spread_over
from jaxem.families.tabular import EMBEDDED, Tabular, Tallies, finite_log, signs
from jaxem.kernels.fused import Levels, Linear
from jaxem.kernels.products import contract_rows
from jaxem.kernels.reductions import fill

T = TypeVar("T")

LOOKUP_FROM = 24
"""With this many categories in an average column, looking values up is faster than a product with indicators."""


class BernoulliParams(NamedTuple):
    probs: Array
    """(components, columns): the probability of a 1."""


class CategoricalParams(NamedTuple):
    probs: Array
    """(components, columns, categories), with zeros after the last category of a column that has fewer."""


class Discrete(Tabular):
    """Its tables have the shape (components, columns, categories)."""

    takes_gaps = True

    @abc.abstractmethod
    def sizes(self, n_columns: int) -> np.ndarray:
        """The number of categories in each column."""

    def with_form(self, params: Any, log_weights: Array, rows: Rows, use: Callable[[Form], T]) -> T:
        logs = finite_log(self.table(params))
        sizes = self.sizes(logs.shape[1])
        if sizes.mean() >= LOOKUP_FROM:
            return use(_lookup(logs, log_weights))
        return use(_indicators(logs, log_weights, self._exists(len(sizes)), rows.gaps != 0))

    def possible(self, table: Array) -> np.ndarray:
        return self._exists(table.shape[1])[None]

    def holds(self, x: Array) -> Array:
        return (x >= 0) & (x < self.sizes(x.shape[1])[None]) & (x == jnp.floor(x))

    def row_cost(self, n_columns: int) -> int:
        return 1 + int(np.minimum(self.sizes(n_columns), LOOKUP_FROM).sum())

    def n_parameters(self, params: Any) -> int:
        n_components, n_columns = params.probs.shape[:2]
        return n_components * int((self.sizes(n_columns) - 1).sum())

    def clusters(self, n_columns: int) -> bool:
        return n_columns > 1

    def rough(self, block: Block, n_components: int, key: Array) -> Any:
        exists = self._exists(block.x.shape[1])
        uniform = numbers.as_floats(exists / exists.sum(1, keepdims=True))
        return self.params(jnp.broadcast_to(uniform, (n_components, *exists.shape)))

    def sample(self, params: Any, key: Array, components: Array, covariates: Array | None) -> Array:
        upper = jnp.cumsum(self.table(params), axis=2)
        n_columns, n_categories = upper.shape[1:]
        which = components[:, None], jnp.arange(n_columns)[None]
        target = jax.random.uniform(key, (len(components), n_columns), upper.dtype) * upper[*which, -1]

        def bisect(step: Array, below: Array) -> Array:
            further = jnp.minimum(below + (2 ** n_categories.bit_length() >> step + 1), n_categories)
            return jnp.where(upper[*which, further - 1] <= target, further, below)

        return jax.lax.fori_loop(0, n_categories.bit_length(), bisect, jnp.zeros(target.shape, int))

    def _exists(self, n_columns: int) -> np.ndarray:
        sizes = self.sizes(n_columns)
        return np.arange(sizes.max()) < sizes[:, None]


@pytree
class Bernoulli(Discrete):
    """Columns of 0 and 1, with NaN for a missing value. The parameters are `BernoulliParams`.

    Examples:
        >>> model = jaxem.Mixture(jaxem.Bernoulli(), 2)
    """

    prior: BetaPrior | None = None

    description = "0 or 1"

    def __post_init__(self) -> None:
        check_prior(self, BetaPrior)

    def sizes(self, n_columns: int) -> np.ndarray:
        return np.full(n_columns, 2)

    def table(self, params: BernoulliParams) -> Array:
        return jnp.stack([1 - params.probs, params.probs], axis=2)

    def params(self, table: Array) -> BernoulliParams:
        return BernoulliParams(table[:, :, 1])

    def pseudocounts(self, table: Array) -> Array:
        prior = self.prior or BetaPrior(1, 1)
        return jnp.stack([spread_over(each, table.shape[:2]) - 1 for each in (prior.b, prior.a)], axis=2)

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> BernoulliParams:
        return check_by_column(params, BernoulliParams, n_components, n_columns)

    def embed(self, x: Array) -> Array:
        return fill(x)

    def impute(self, params: BernoulliParams, x: Array, responsibilities: Array, n_gaps: int) -> Array:
        return contract_rows("kn,kd->nd", responsibilities, params.probs)


@pytree
class Categorical(Discrete):
    """Columns of categories, counted from 0, with NaN for a missing value. The parameters are `CategoricalParams`.

    `n_categories` is one number for all columns, or one for each.

    Examples:
        >>> model = jaxem.Mixture(jaxem.Categorical([3, 2, 2, 3]), 2)
    """

    n_categories: int | Sequence[int] = static()
    prior: DirichletPrior | None = None

    description = "a category, counted from 0 and below n_categories"

    def __post_init__(self) -> None:
        check_prior(self, DirichletPrior)
        sizes = np.asarray(self.n_categories).tolist()
        for size in sizes if isinstance(sizes, list) else [sizes]:
            check_count("n_categories", size)
            if size > 2**24:
                raise ValueError(f"n_categories is {size:,}, but float32 tells at most {2**24:,} apart.")
        object.__setattr__(self, "n_categories", tuple(sizes) if isinstance(sizes, list) else sizes)

    def sizes(self, n_columns: int) -> np.ndarray:
        if isinstance(self.n_categories, tuple) and len(self.n_categories) != n_columns:
            raise ValueError(f"n_categories is for {len(self.n_categories)} columns, but there are {n_columns}.")
        return np.broadcast_to(self.n_categories, n_columns)

    def params(self, table: Array) -> CategoricalParams:
        return CategoricalParams(table)

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> CategoricalParams:
        params = check_arrays(params, CategoricalParams)
        n_columns = check_columns(params.probs, 3, n_columns)
        shape = n_components, *self._exists(n_columns).shape
        return check_shapes(params, f"{n_components} components in {n_columns} columns", shape)

    def embed(self, x: Array) -> Array:
        sizes, missing = self.sizes(x.shape[1]), jnp.isnan(x)
        if sizes.max() > EMBEDDED:
            outcomes = jnp.where(missing, 0, x).astype(jnp.int32) * len(sizes) + jnp.arange(len(sizes))[None]
            return (signs(outcomes) * ~missing[:, :, None]).sum(1)
        column, level = np.nonzero(self._exists(len(sizes)))
        return fill(jnp.where(missing[:, column], jnp.nan, x[:, column] == level[None]).astype(x.dtype))

    def impute(self, params: CategoricalParams, x: Array, responsibilities: Array, n_gaps: int) -> Array:
        """Categories have no mean, so this is the most probable one."""

        def likeliest(row: Array) -> Array:
            return contract_rows("k,kdc->dc", row, params.probs).argmax(1).astype(x.dtype)

        return jax.lax.map(likeliest, responsibilities.T, batch_size=max(1, 2**20 // params.probs[0].size))


def _indicators(logs: Array, log_weights: Array, exists: np.ndarray, gaps: bool) -> Form:
    # Without gaps, a value is in the first category unless it is in another, so that one needs no feature.
    column, level = np.nonzero(exists & (np.arange(exists.shape[1]) >= (0 if gaps else 1)))
    first = jnp.zeros_like(logs[:, :, 0]) if gaps else logs[:, :, 0]
    constant, coefficients = log_weights + first.sum(1), logs[:, column, level] - first[:, column]

    def features(x: Array) -> Array:
        # The first is always 1: a column of zeros, compared with 0.
        padded = jnp.concatenate([jnp.zeros_like(x[:, :1].T), x.T])
        return (padded[np.r_[0, column + 1]] == np.r_[0, level][:, None].astype(x.dtype)).astype(x.dtype).T

    def finish(count: Array, sums: Array) -> Tallies:
        levels = jnp.zeros_like(logs).at[:, column, level].set(sums[:, sums.shape[1] - len(column) :])
        if not gaps:
            levels = levels.at[:, :, 0].set(count[:, None] - levels.sum(2))
        return Tallies(count, levels, jnp.zeros_like(count))

    if not gaps and exists.shape[1] == 2 and exists.all():
        return linear_form(lambda x: x, coefficients, constant, finish, Linear())
    levels = Levels(tuple(exists.sum(1).tolist()), 0 if gaps else 1)
    return linear_form(features, jnp.concatenate([constant[:, None], coefficients], axis=1), None, finish, levels)


def _lookup(logs: Array, log_weights: Array) -> Form:
    n_components, n_columns, n_categories = logs.shape

    def entries(x: Array) -> tuple[Array, Array]:
        categories = jnp.where(jnp.isnan(x), 0, x).astype(jnp.int32)
        return categories + n_categories * jnp.arange(n_columns)[None], (~jnp.isnan(x)).astype(x.dtype)

    def finish(count: Array, sums: Array) -> Tallies:
        return Tallies(count, sums.reshape(logs.shape), jnp.zeros_like(count))

    return lookup_form(entries, logs.reshape(n_components, -1), log_weights, finish, n_columns)
