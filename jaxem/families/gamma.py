"""Positive columns, independent within a component."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxem.core.checks import check_by_column, check_prior
from jaxem.core.fixed import hold
from jaxem.core.numbers import divide, epsilon, largest_value
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.trees import internal, pytree
from jaxem.families import special
from jaxem.families.family import Family, Form, linear_form
from jaxem.families.priors import GammaPrior, pseudoevents
from jaxem.kernels.products import contract_rows
from jaxem.kernels.reductions import columns_of, escalate, fill, group_means, sum_terms

T = TypeVar("T")


class GammaParams(NamedTuple):
    shape: Array
    """(components, columns)."""
    rate: Array
    """(components, columns). The mean is shape / rate."""


class Ratios(NamedTuple):
    """Weighted sums over the observed values, in terms of u = x / mean − 1."""

    counts: Array
    observed: Array
    first: Array
    """Of u."""
    gap: Array
    """Of u − log(1 + u)."""


@pytree
class Gamma(Family):
    """Positive columns, with NaN for a missing value. The parameters are `GammaParams`, and `prior` is on the rates.

    Examples:
        >>> model = jaxem.Mixture(jaxem.Gamma(), 2)
    """

    prior: GammaPrior | None = None
    varies: Array | None = internal()

    takes_gaps = True
    description = "above 0"

    def __post_init__(self) -> None:
        check_prior(self, GammaPrior)

    def with_form(self, params: GammaParams, log_weights: Array, rows: Rows, use: Callable[[Form], T]) -> T:
        shape, mean = params.shape, _mean(params)
        center = lax.stop_gradient(jnp.exp(jnp.log(mean).mean(0, keepdims=True)))
        # In the linear form, terms of this size nearly cancel.
        at_risk = jnp.max(shape * (1 + jnp.abs(jnp.log(mean / center)))) > min(2**20, 2**-14 / epsilon())
        forms = [
            lambda: use(_linear(shape, mean, center, log_weights)),
            lambda: use(_centered(shape, mean, log_weights)),
        ]
        return escalate(at_risk, forms)

    def expected_log_prob(self, params: GammaParams, statistics: Ratios) -> Array:
        _, observed, first, gap = statistics
        peaks = special.gamma_peak(params.shape) - jnp.log(_mean(params))
        return jnp.sum(observed * peaks - first - (params.shape - 1) * gap)

    def log_prior(self, params: GammaParams) -> ArrayLike:
        power, rate = pseudoevents(self.prior, params.rate)
        return jnp.sum(power * jnp.log(params.rate) - rate * params.rate)

    def maximize(self, params: GammaParams, statistics: Ratios, fixed: GammaParams) -> GammaParams:
        old, observed = _mean(params), statistics.observed
        first, gap, extra, total = (
            divide(each, observed) for each in (*statistics[2:], *pseudoevents(self.prior, params.rate))
        )
        mean = old * jnp.maximum(1 + first, epsilon())
        # The gap cannot shrink by more than the sums resolve. The next step measures it about a better mean.
        gap = jnp.maximum(gap - _gap(mean, old), lax.stop_gradient(8 * epsilon() * gap) + 0.5 / _sharpest())
        shape = special.gamma_shape(gap + jnp.log1p(total / mean), extra)
        if fixed.rate is not None:
            shape = jnp.where(fixed.rate, _inverse_digamma(params.rate * mean, gap), shape)
        shape = hold(fixed.shape, params.shape, jnp.minimum(shape, _sharpest()))
        new = GammaParams(shape, (shape + extra) / (mean + total))
        # Each last digit of the shape rounds the mean anew, so steps within rounding would jitter for ever.
        idle = jnp.abs(_mean(new) / old - 1) <= 3 * epsilon()
        idle &= jnp.abs(shape / params.shape - 1) <= epsilon() * (2 + jnp.sqrt(shape) / 4)
        new = jax.tree.map(lambda new, old: new - lax.stop_gradient((new - old) * idle), new, params)
        return hold(GammaParams(*[observed <= 0] * 2), params, new)

    def check_fixed(self, fixed: GammaParams) -> None:
        """Any shape or rate can be fixed alone."""

    def restate(self, statistics: Ratios, old: GammaParams, new: GammaParams) -> Ratios:
        counts, observed, first, gap = statistics
        before, after = _mean(old), _mean(new)
        change = (before - after) / after
        gap += change * first + observed * _gap(before, after)
        return Ratios(counts, observed, first + change * (first + observed), gap)

    def implied_statistics(self, params: GammaParams, count: Array) -> Ratios:
        observed = jnp.broadcast_to(count[:, None], params.shape.shape)
        return Ratios(count, observed, jnp.zeros_like(observed), observed * special.log_gap(params.shape))

    def unconstrain(self, params: GammaParams, reference: GammaParams) -> tuple[Array, Array]:
        shift = special.log_ratio(_mean(params), _mean(reference)) * jnp.sqrt(reference.shape)
        return shift, special.log_ratio(params.shape, reference.shape)

    def constrain(self, free: tuple[Array, Array], reference: GammaParams) -> GammaParams:
        shape = jnp.minimum(reference.shape * jnp.exp(free[1]), _sharpest())
        return GammaParams(shape, shape / (_mean(reference) * jnp.exp(free[0] / jnp.sqrt(reference.shape))))

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> GammaParams:
        return check_by_column(params, GammaParams, n_components, n_columns)

    def faults(self, params: GammaParams) -> dict[str, Array]:
        low = (jnp.minimum(*params) <= 0).any(1)
        return {**super().faults(params), "Component {} has a shape or a rate that is not positive.": low}

    def holds(self, x: Array) -> Array:
        return (x > 0) & (x <= largest_value())

    def row_cost(self, n_columns: int) -> int:
        return 3 * n_columns + 1

    def adapt(self, points: Block, survey: Survey) -> Self:
        return dataclasses.replace(self, varies=survey.high > survey.low)

    def embed(self, x: Array) -> Array:
        return fill(jnp.log(x))

    def rough(self, block: Block, n_components: int, key: Array) -> GammaParams:
        assert block.labels is not None
        mean = group_means(block.x, block.weights, block.labels, n_components)
        gap = (block.weights[:, None] * _gap(block.x, mean[block.labels])).sum(0) / block.weights.sum()
        shape = jnp.broadcast_to(0.5 / jnp.maximum(gap, 0.5 / _sharpest()), mean.shape)
        return GammaParams(shape, shape / mean)

    def collapsed(self, params: GammaParams) -> Array:
        sharp = params.shape >= 0.9 * _sharpest()
        return jnp.any(sharp if self.varies is None else sharp & self.varies[None])

    def impute(self, params: GammaParams, x: Array, responsibilities: Array, n_gaps: int) -> Array:
        return contract_rows("kn,kd->nd", responsibilities, _mean(params))

    def sample(self, params: GammaParams, key: Array, components: Array, covariates: Array | None) -> Array:
        return jax.random.gamma(key, params.shape[components]) / params.rate[components]


def _mean(params: GammaParams) -> Array:
    return params.shape / params.rate


def _sharpest() -> float:
    """The shape at which a component is hardly wider than the rounding of its mean."""
    return (256 * epsilon()) ** -2


def _gap(x: Array, mean: Array) -> Array:
    """u − log(1 + u), for u = x / mean − 1."""
    return special.divergence(mean, x) / mean


def _inverse_digamma(scale: Array, gap: Array) -> Array:
    """The shape a at which ψ(a) is log(scale) − gap."""

    def improve(_: Array, shape: Array) -> Array:
        return shape * jnp.exp((special.log_ratio(scale, shape) - gap + special.log_gap(shape)) * shape / (shape + 1))

    return lax.fori_loop(0, 24, improve, scale * jnp.exp(-gap) + 0.5)


def _linear(shape: Array, mean: Array, center: Array, log_weights: Array) -> Form:
    relative = mean / center
    peaks = special.gamma_peak(shape) + shape * (1 - jnp.log(relative)) - jnp.log(center)
    coefficients = jnp.concatenate([log_weights[:, None], peaks, -shape / relative, shape - 1], axis=1)

    def features(x: Array) -> Array:
        seen = ~jnp.isnan(x.T)
        scaled = jnp.where(seen, x.T, center.T) / center.T
        return jnp.concatenate([jnp.ones_like(scaled[:1]), seen, seen * scaled, jnp.log(scaled)]).T

    def finish(count: Array, sums: Array) -> Ratios:
        observed, totals, logs = jnp.split(sums[:, 1:], 3, axis=1)
        first = totals / relative - observed
        return Ratios(count, observed, first, first - logs + observed * jnp.log(relative))

    return linear_form(features, coefficients, None, finish)


def _centered(shape: Array, mean: Array, log_weights: Array) -> Form:
    def read(x: Array) -> tuple[Array, Callable[[Array], Ratios]]:
        seen, values = (~jnp.isnan(x)).astype(x.dtype), jnp.where(jnp.isnan(x), 1, x)

        def column(seen: Array, values: Array, shape: Array, peak: Array, mean: Array) -> Array:
            gaps = _gap(_or_one(values)[None], _or_one(mean)[:, None])
            return seen[None] * (peak[:, None] - shape[:, None] * gaps)

        def row(seen: Array, values: Array, responsibilities: Array) -> tuple[Array, Array, Array]:
            shares, values = responsibilities[:, None] * seen[None], _or_one(values)[None]
            return shares, shares * (values - mean) / mean, shares * _gap(values, mean)

        scores = sum_terms(column, columns_of(seen), columns_of(values), shape.T, special.gamma_peak(shape).T, mean.T)
        scores += log_weights[:, None] - jnp.log(values).sum(1)[None]
        return scores, lambda q: Ratios(q.sum(1), *sum_terms(row, seen, values, q.T))

    return Form(read, lambda sums: sums, 4 * sum(mean.shape))


def _or_one(x: Array) -> Array:
    """`sum_terms` pads with zeros."""
    return jnp.where(x > 0, x, 1)
