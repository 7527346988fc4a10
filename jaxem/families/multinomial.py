"""Rows of counts that share one distribution over their columns, as the words of a document do."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.core.checks import check_by_column, check_count, check_prior
from jaxem.core.numbers import divide
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.trees import internal, pytree, static
from jaxem.families.family import Form, linear_form, lookup_form
from jaxem.families.poisson import is_count
from jaxem.families.priors import DirichletPrior
from jaxem.families.special import log_factorial
from jaxem.families.tabular import EMBEDDED, Tabular, Tallies, finite_log, signs
from jaxem.kernels.products import contract_rows
from jaxem.kernels.reductions import columns_of

T = TypeVar("T")


class MultinomialParams(NamedTuple):
    probs: Array
    """(components, columns), with rows that sum to 1."""


@pytree
class Multinomial(Tabular):
    """Rows of counts, given each row's total. The parameters are `MultinomialParams`.

    The data may be a SciPy sparse matrix, whose cost follows its nonzero entries. Only `sample` needs `n_trials`, the
    total of each row that it draws.

    Examples:
        >>> model = jaxem.Mixture(jaxem.Multinomial(prior=jaxem.DirichletPrior(1.1)), 20)
    """

    n_trials: int | None = static(default=None)
    prior: DirichletPrior | None = None
    n_columns: int | None = internal(is_static=True)

    takes_sparse = True
    description = "a whole number that is not negative"

    def __post_init__(self) -> None:
        check_prior(self, DirichletPrior)
        if self.n_trials is not None:
            check_count("n_trials", self.n_trials)

    def with_form(self, params: MultinomialParams, log_weights: Array, rows: Rows, use: Callable[[Form], T]) -> T:
        logs, sparse = finite_log(params.probs), rows.sparse

        def finish(count: Array, sums: Array) -> tuple[Array, Array]:
            return count, sums

        if sparse:
            form = lookup_form(_entries, logs, log_weights, finish, rows.span or 1)
        else:
            form = linear_form(lambda x: x, logs, log_weights, finish)

        def read(x: Array) -> tuple[Array, Callable[[Array], Any]]:
            counts = columns_of(x[:, :, 1] if sparse else x)
            orderings = log_factorial(counts.sum(0)) - log_factorial(counts).sum(0)
            scores, collect = form.read(x)
            return scores + orderings[None], lambda q: (collect(q), (q * orderings[None]).sum(1))

        return use(Form(read, lambda sums: Tallies._make((*form.finish(sums[0]), sums[1])), form.width))

    def params(self, table: Array) -> MultinomialParams:
        return MultinomialParams(table)

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> MultinomialParams:
        return check_by_column(params, MultinomialParams, n_components, n_columns)

    def holds(self, x: Array) -> Array:
        return is_count(x)

    def row_cost(self, n_columns: int) -> int:
        return 1 + n_columns

    def n_parameters(self, params: MultinomialParams) -> int:
        return params.probs.size - len(params.probs)

    def adapt(self, points: Block, survey: Survey) -> Self:
        return dataclasses.replace(self, n_columns=len(survey.low))

    def embed(self, x: Array) -> Array:
        """Square roots of each row's shares, between which distances are Hellinger's."""
        counts = x[:, :, 1] if x.ndim == 3 else x
        roots = jnp.sqrt(divide(counts, counts.sum(1, keepdims=True)))
        if x.ndim == 3:
            return jax.lax.map(
                lambda row: (signs(row[0]) * row[1][:, None]).sum(0), (_entries(x)[0], roots), batch_size=64
            )
        return roots if x.shape[1] <= EMBEDDED else contract_rows("nc,ce->ne", roots, signs(jnp.arange(x.shape[1])))

    def rough(self, block: Block, n_components: int, key: Array) -> MultinomialParams:
        n_columns = self.n_columns or block.x.shape[1]
        return MultinomialParams(jnp.full((n_components, n_columns), 1 / n_columns, block.x.dtype))

    def sample(self, params: MultinomialParams, key: Array, components: Array, covariates: Array | None) -> Array:
        if self.n_trials is None:
            raise ValueError("To sample from a Multinomial, give it n_trials, the total of each row.")
        return jax.random.multinomial(key, self.n_trials, params.probs[components]).astype(int)


def _entries(x: Array) -> tuple[Array, Array]:
    return x[:, :, 0].astype(jnp.int32), x[:, :, 1]
