"""Columns of counts, independent within a component."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxem.core.checks import check_by_column, check_prior
from jaxem.core.numbers import divide, epsilon, largest_value
from jaxem.core.rows import Block, Rows
from jaxem.core.trees import pytree
from jaxem.families import special
from jaxem.families.family import Family, Form, linear_form
from jaxem.families.priors import GammaPrior, pseudoevents
from jaxem.kernels.products import contract_rows
from jaxem.kernels.reductions import columns_of, escalate, fill, group_means, sum_terms

T = TypeVar("T")


class PoissonParams(NamedTuple):
    rate: Array
    """(components, columns)."""


class Excess(NamedTuple):
    """Weighted sums over the observed values, measured about the rates so that large counts lose no digits."""

    counts: Array
    observed: Array
    first: Array
    """Of x − rate."""
    log_prob: Array


@pytree
class Poisson(Family):
    """Columns of counts, with NaN for a missing value. The parameters are `PoissonParams`.

    Examples:
        >>> model = jaxem.Mixture(jaxem.Poisson(), 2)
    """

    prior: GammaPrior | None = None

    continuous = False
    takes_gaps = True
    description = "a whole number that is not negative"

    def __post_init__(self) -> None:
        check_prior(self, GammaPrior)

    def with_form(self, params: PoissonParams, log_weights: Array, rows: Rows, use: Callable[[Form], T]) -> T:
        rate = _positive(params.rate)
        # x log(rate), the rate and log(x!) nearly cancel, with an error of about 10 ε × rate.
        at_risk = rate.max() > min(2**20, 2**-15 / epsilon())
        forms = [lambda: use(_linear(rate, log_weights, rows.gaps != 0)), lambda: use(_centered(rate, log_weights))]
        return escalate(at_risk, forms)

    def expected_log_prob(self, params: PoissonParams, statistics: Excess) -> Array:
        return statistics.log_prob.sum()

    def log_prior(self, params: PoissonParams) -> ArrayLike:
        events, exposure = pseudoevents(self.prior, params.rate)
        return jnp.sum(events * jnp.log(_positive(params.rate)) - exposure * params.rate)

    def maximize(self, params: PoissonParams, statistics: Excess, fixed: Any) -> PoissonParams:
        rate, (events, exposure) = _positive(params.rate), pseudoevents(self.prior, params.rate)
        step = divide(statistics.first + events - exposure * rate, statistics.observed + exposure)
        return PoissonParams(jnp.maximum(rate + step, epsilon()))

    def check_fixed(self, fixed: PoissonParams) -> None:
        """Any rate can be fixed alone."""

    def restate(self, statistics: Excess, old: PoissonParams, new: PoissonParams) -> Excess:
        count, observed, first, log_prob = statistics
        before, after = _positive(old.rate), _positive(new.rate)
        gain = first * special.log_ratio(after, before) - observed * special.divergence(before, after)
        return Excess(count, observed, first + observed * (before - after), log_prob + gain.sum(1))

    def implied_statistics(self, params: PoissonParams, count: Array) -> Excess:
        observed = jnp.broadcast_to(count[:, None], params.rate.shape)
        return Excess(count, observed, jnp.zeros_like(observed), jnp.zeros_like(count))

    def unconstrain(self, params: PoissonParams, reference: PoissonParams) -> Array:
        return special.log_ratio(_positive(params.rate), _positive(reference.rate)) * jnp.sqrt(1 + reference.rate)

    def constrain(self, free: Array, reference: PoissonParams) -> PoissonParams:
        rate = _positive(reference.rate) * jnp.exp(free / jnp.sqrt(1 + reference.rate))
        return PoissonParams(jnp.maximum(rate, epsilon()))

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> PoissonParams:
        return check_by_column(params, PoissonParams, n_components, n_columns)

    def faults(self, params: PoissonParams) -> dict[str, Array]:
        return {**super().faults(params), "Component {} has a negative rate.": (params.rate < 0).any(1)}

    def holds(self, x: Array) -> Array:
        return is_count(x)

    def row_cost(self, n_columns: int) -> int:
        return 2 * n_columns + 2

    def embed(self, x: Array) -> Array:
        """Square roots, whose variance does not depend on the rate."""
        return jnp.sqrt(fill(x))

    def rough(self, block: Block, n_components: int, key: Array) -> PoissonParams:
        assert block.labels is not None
        return PoissonParams(0.5 + group_means(block.x, block.weights, block.labels, n_components))

    def impute(self, params: PoissonParams, x: Array, responsibilities: Array, n_gaps: int) -> Array:
        return contract_rows("kn,kd->nd", responsibilities, params.rate)

    def sample(self, params: PoissonParams, key: Array, components: Array, covariates: Array | None) -> Array:
        return jax.random.poisson(key, params.rate[components])


def is_count(x: Array) -> Array:
    return (x >= 0) & (x <= largest_value()) & (x == jnp.floor(x))


def _linear(rate: Array, log_weights: Array, gaps: bool) -> Form:
    # Without gaps, the feature 1 stands for every column's being observed.
    exposures = -rate if gaps else -rate.sum(1, keepdims=True)
    coefficients = jnp.concatenate([exposures, jnp.log(rate), jnp.ones_like(rate[:, :1])], axis=1)

    def features(x: Array) -> Array:
        counts = _filled(x).T if gaps else x.T
        base = -special.log_factorial(counts).sum(0, keepdims=True)
        return jnp.concatenate([jnp.ones_like(base), ~jnp.isnan(x.T) if gaps else jnp.ones_like(base), counts, base]).T

    def finish(count: Array, sums: Array) -> Excess:
        observed, totals = jnp.split(sums[:, 1:-1], [exposures.shape[1]], axis=1)
        observed = jnp.broadcast_to(observed, rate.shape)
        return Excess(count, observed, totals - observed * rate, (coefficients * sums[:, 1:]).sum(1))

    return linear_form(features, jnp.concatenate([log_weights[:, None], coefficients], axis=1), None, finish)


def _centered(rate: Array, log_weights: Array) -> Form:
    def read(x: Array) -> tuple[Array, Callable[[Array], Excess]]:
        seen, counts = (~jnp.isnan(x)).astype(x.dtype), _filled(x)

        def column(seen: Array, counts: Array, rate: Array) -> Array:
            return -seen[None] * special.divergence(counts[None], _positive(rate)[:, None])

        def row(seen: Array, counts: Array, responsibilities: Array) -> tuple[Array, Array]:
            shares = responsibilities[:, None] * seen[None]
            return shares, shares * (counts[None] - rate)

        log_probs = (
            sum_terms(column, columns_of(seen), columns_of(counts), rate.T) - special.stirling_rest(counts).sum(1)[None]
        )
        return log_probs + log_weights[:, None], lambda q: Excess(
            q.sum(1), *sum_terms(row, seen, counts, q.T), (q * log_probs).sum(1)
        )

    return Form(read, lambda sums: sums, 3 * sum(rate.shape))


def _filled(x: Array) -> Array:
    return jnp.where(jnp.isnan(x), 0, x)


def _positive(rate: Array) -> Array:
    return jnp.maximum(rate, epsilon() ** 2)
