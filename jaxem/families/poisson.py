"""Columns of counts, independent within a component."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core.checks import check_columns, check_shape, check_type
from jaxem.core.numbers import divide, epsilon, float_type, largest_value
from jaxem.core.rows import Block
from jaxem.core.trees import pytree
from jaxem.families.family import Family, Form, linear_form
from jaxem.kernels.reductions import escalate, group_means, sum_terms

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

    >>> model = jaxem.Mixture(jaxem.Poisson(), 2)
    """

    continuous = False
    description = "a whole number that is not negative"

    def with_form(self, params: PoissonParams, log_weights: Array, load: float, use: Callable[[Form], T]) -> T:
        rate = _positive(params.rate)
        # x log(rate), the rate and log(x!) nearly cancel, with an error of about 10 ε × rate.
        at_risk = rate.max() > min(2**20, 2**-15 / epsilon())
        return escalate(at_risk, [lambda: use(_linear(rate, log_weights)), lambda: use(_centered(rate, log_weights))])

    def expected_log_prob(self, params: PoissonParams, statistics: Excess) -> Array:
        return statistics.log_prob.sum()

    def maximize(self, params: PoissonParams, statistics: Excess) -> PoissonParams:
        rate = _positive(params.rate)
        return PoissonParams(jnp.maximum(rate + divide(statistics.first, statistics.observed), epsilon()))

    def restate(self, statistics: Excess, old: PoissonParams, new: PoissonParams) -> Excess:
        count, observed, first, log_prob = statistics
        before, after = _positive(old.rate), _positive(new.rate)
        gain = first * _log_ratio(after, before) + observed * _log_likelihood_ratio(before, after)
        return Excess(count, observed, first + observed * (before - after), log_prob + gain.sum(1))

    def implied_statistics(self, params: PoissonParams, count: Array) -> Excess:
        observed = jnp.broadcast_to(count[:, None], params.rate.shape)
        return Excess(count, observed, jnp.zeros_like(observed), jnp.zeros_like(count))

    def unconstrain(self, params: PoissonParams, reference: PoissonParams) -> Array:
        return _log_ratio(_positive(params.rate), _positive(reference.rate)) * jnp.sqrt(1 + reference.rate)

    def constrain(self, free: Array, reference: PoissonParams) -> PoissonParams:
        rate = _positive(reference.rate) * jnp.exp(free / jnp.sqrt(1 + reference.rate))
        return PoissonParams(jnp.maximum(rate, epsilon()))

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> PoissonParams:
        check_type("The components' parameters", params, PoissonParams, "PoissonParams(rate)")
        rate = jnp.asarray(params.rate, float_type())
        n_columns = check_columns(rate, 2, n_columns)
        check_shape("rate", rate, (n_components, n_columns), f"{n_components} components in {n_columns} columns")
        return PoissonParams(rate)

    def faults(self, params: PoissonParams) -> dict[str, Array]:
        return {
            "Component {} has a negative or infinite rate.": ~(jnp.isfinite(params.rate) & (params.rate >= 0)).all(1)
        }

    def admits(self, x: Array) -> Array:
        return jnp.isnan(x) | ((x >= 0) & (x <= largest_value()) & (x == jnp.floor(x)))

    def row_cost(self, n_columns: int) -> int:
        return 2 * n_columns + 2

    def n_parameters(self, params: PoissonParams) -> int:
        return params.rate.size

    def embed(self, x: Array) -> Array:
        """Square roots, whose variance does not depend on the rate."""
        return jnp.sqrt(jnp.where(jnp.isnan(x), divide(_filled(x).sum(0), (~jnp.isnan(x)).sum(0))[None], x))

    def rough(self, block: Block, n_components: int) -> PoissonParams:
        assert block.labels is not None
        return PoissonParams(
            0.5 + group_means(jnp.square(self.embed(block.x)), block.weights, block.labels, n_components)
        )

    def sample(self, params: PoissonParams, key: Array, components: Array) -> Array:
        return jax.random.poisson(key, params.rate[components])


def _linear(rate: Array, log_weights: Array) -> Form:
    coefficients = jnp.concatenate([-rate, jnp.log(rate), jnp.ones_like(rate[:, :1])], axis=1)

    def features(x: Array) -> Array:
        counts = _filled(x).T
        log_factorials = _stirling_rest(counts) + counts * (jnp.log(jnp.maximum(counts, 1)) - 1)
        base = -log_factorials.sum(0, keepdims=True)
        return jnp.concatenate([jnp.ones_like(base), ~jnp.isnan(x.T), counts, base]).T

    def finish(count: Array, sums: Array) -> Excess:
        observed, totals = jnp.split(sums[:, 1:-1], 2, axis=1)
        return Excess(count, observed, totals - observed * rate, (coefficients * sums[:, 1:]).sum(1))

    return linear_form(features, jnp.concatenate([log_weights[:, None], coefficients], axis=1), None, finish)


def _centered(rate: Array, log_weights: Array) -> Form:
    def read(x: Array) -> tuple[Array, Callable[[Array], Excess]]:
        seen, counts = (~jnp.isnan(x)).astype(x.dtype), _filled(x)

        def column(seen: Array, counts: Array, rate: Array) -> Array:
            return seen[None] * _log_likelihood_ratio(counts[None], _positive(rate)[:, None])

        def row(seen: Array, counts: Array, responsibilities: Array) -> tuple[Array, Array]:
            shares = responsibilities[:, None] * seen[None]
            return shares, shares * (counts[None] - rate)

        log_probs = sum_terms(column, seen.T, counts.T, rate.T) - _stirling_rest(counts).sum(1)[None]
        return log_probs + log_weights[:, None], lambda q: Excess(
            q.sum(1), *sum_terms(row, seen, counts, q.T), (q * log_probs).sum(1)
        )

    return Form(read, lambda sums: sums, 3 * sum(rate.shape))


def _filled(x: Array) -> Array:
    return jnp.where(jnp.isnan(x), 0, x)


def _positive(rate: Array) -> Array:
    return jnp.maximum(rate, epsilon() ** 2)


def _log_ratio(a: Array, b: Array) -> Array:
    """log(a / b), to full relative precision even where they are close."""
    return jnp.where(2 * a > b, jnp.log1p(jnp.maximum((a - b) / b, -0.5)), jnp.log(a / b))


def _log_likelihood_ratio(x: Array, rate: Array) -> Array:
    """Of a count `x` at `rate`, against the rate `x` itself."""
    # Where the two are close, so are the two terms. A series in their relative gap has no such cancellation.
    gap = (rate - x) / (rate + x)
    series = 2 * x * gap**3 * (1 / 3 + gap**2 * (1 / 5 + gap**2 * (1 / 7 + gap**2 / 9))) - gap * (rate - x)
    return jnp.where(jnp.abs(gap) < 0.03, series, x * _log_ratio(rate, jnp.where(x > 0, x, 1)) - (rate - x))


def _stirling_rest(x: Array) -> Array:
    """log(x!) − x log(x) + x: from a table for small counts, and from Stirling's series for the rest."""
    table = np.array([0.0] + [math.lgamma(n + 1) - n * math.log(n) + n for n in range(1, 64)], x.dtype)
    large = jnp.maximum(x, len(table))
    series = jnp.log(2 * math.pi * large) / 2 + (1 / 12 - (1 / 360 - 1 / (1260 * large**2)) / large**2) / large
    return jnp.where(x < len(table), jnp.asarray(table)[jnp.minimum(x, len(table) - 1).astype(jnp.int32)], series)
