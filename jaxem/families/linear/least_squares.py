"""Weighted least squares of y = B u + σ e, with u = (1, regressors) and independent standard normal e.

Statistics are those of the residuals e, so an M step corrects the last one, and its rounding errors do not last.
"""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxem.core import trees
from jaxem.core.checks import check_prior
from jaxem.core.numbers import divide, epsilon
from jaxem.families.family import Family
from jaxem.families.gaussian.covariance import LOG_ROOT_TAU
from jaxem.families.priors import NormalPrior, spread_over
from jaxem.kernels import cholesky
from jaxem.kernels.products import contract, contract_rows


class Line(NamedTuple):
    coefficients: Array
    """B, as (components, responses, regressors)."""
    deviation: Array
    """σ, as (components, responses)."""


class Products(NamedTuple):
    """Weighted sums, for each component."""

    counts: Array
    observed: Array
    """Of 1, where y is observed, as are those below."""
    design: Array
    """Of u ⊗ u."""
    cross: Array
    """Of e ⊗ u."""
    squares: Array
    """Of e²."""


class LeastSquares(Family):
    prior: NormalPrior | None

    def __post_init__(self) -> None:
        check_prior(self, NormalPrior)

    @abc.abstractmethod
    def line(self, params: Any) -> Line: ...

    @abc.abstractmethod
    def params(self, line: Line) -> Any: ...

    @abc.abstractmethod
    def directions(self, params: Any, fixed: Any) -> Array:
        """As columns of (components, regressors, regressors): how the coefficients may move."""

    @abc.abstractmethod
    def floor(self, line: Line) -> Array:
        """The least deviation."""

    @abc.abstractmethod
    def regressor_scales(self, line: Line) -> Array:
        """(regressors,): their typical sizes."""

    @abc.abstractmethod
    def prior_means(self, line: Line, prior: NormalPrior) -> tuple[Array, Array]:
        """Where the prior pulls the coefficients, and for each regressor whether it does."""

    def expected_log_prob(self, params: Any, statistics: Products) -> Array:
        return _log_prob(self.line(params), statistics, LOG_ROOT_TAU)

    def log_prior(self, params: Any) -> ArrayLike:
        line = self.line(params)
        return 0.0 if self.prior is None else _log_prob(line, self._imaginary(line, self.prior), 0.0)

    def _imaginary(self, line: Line, prior: NormalPrior) -> Products:
        means, pulled = self.prior_means(line, prior)
        weights, errors = prior.mean_weight * pulled, (means - line.coefficients) / line.deviation[:, :, None]
        rows, cross = spread_over(prior.covariance_weight, (len(errors),)), errors * weights[None, None]
        scatter = rows[:, None] * spread_over(prior.covariance, line.deviation.shape) / jnp.square(line.deviation)
        design = jnp.broadcast_to(jnp.diag(weights), (len(rows), len(weights), len(weights)))
        return Products(jnp.zeros_like(rows), rows, design, cross, scatter + (cross * errors).sum(2))

    def maximize(self, params: Any, statistics: Products, fixed: Any) -> Any:
        line, directions = self.line(params), self.directions(params, fixed)
        if self.prior is not None:
            statistics = trees.add(statistics, self._imaginary(line, self.prior))
        squares = contract("kia,kij,kja->ka", directions, statistics.design, directions)
        directions *= divide(1, jnp.sqrt(jnp.where(squares > 0, squares, 1)) * (squares > 0))[:, None, :]
        # The floor shortens the step along regressors that others explain, and so leaves it an ascent.
        gram = contract("kia,kij,kjb->kab", directions, statistics.design, directions)
        root = cholesky.floored_cholesky(gram, jnp.full_like(squares, 16 * epsilon() ** 0.5))
        whitened = contract("kab,kib->kai", cholesky.invert_lower(root), directions)
        step = contract("kda,kai->kdi", contract("kdi,kai->kda", statistics.cross, whitened), whitened)
        # Steps within the rounding of the fitted values would jitter for ever, and far regressors magnify that.
        size = 1 + jnp.abs(line.coefficients / self._units(line))[:, :, 1:].sum(2, keepdims=True)
        idle = jnp.abs(step) * self.regressor_scales(line)[None, None] < 4 * epsilon() * size
        step -= lax.stop_gradient(step * idle)
        moved = line._replace(coefficients=line.coefficients + step * line.deviation[:, :, None])

        # A variance cannot shrink by more than the sums resolve. The next step measures it in better units.
        left = jnp.maximum(_restate(statistics, line, moved).squares, 8 * epsilon() * statistics.squares)
        observed = statistics.observed[:, None]
        ratio = jnp.where(observed > 0, divide(left, observed), 1)
        deviation = line.deviation * jnp.sqrt(jnp.maximum(ratio, epsilon() ** 2))
        return self.params(moved._replace(deviation=jnp.maximum(deviation, lax.stop_gradient(self.floor(moved)))))

    def restate(self, statistics: Products, old: Any, new: Any) -> Products:
        return _restate(statistics, self.line(old), self.line(new))

    def implied_statistics(self, params: Any, count: Array) -> Products:
        line = self.line(params)
        design = count[:, None, None] * jnp.diag(jnp.square(self.regressor_scales(line)))[None]
        squares = jnp.broadcast_to(count[:, None], line.deviation.shape)
        return Products(count, count, design, jnp.zeros_like(line.coefficients), squares)

    def unconstrain(self, params: Any, reference: Any) -> tuple[Array, Array]:
        line, origin = self.line(params), self.line(reference)
        return (line.coefficients - origin.coefficients) / self._units(origin), jnp.log(line[1] / origin[1])

    def constrain(self, free: tuple[Array, Array], reference: Any) -> Any:
        origin = self.line(reference)
        line = Line(origin.coefficients + free[0] * self._units(origin), origin.deviation * jnp.exp(free[1]))
        return self.params(line._replace(deviation=jnp.maximum(line.deviation, lax.stop_gradient(self.floor(line)))))

    def _units(self, line: Line) -> Array:
        return line.deviation[:, :, None] / self.regressor_scales(line)[None, None]

    def faults(self, params: Any) -> dict[str, Array]:
        flat = ~(self.line(params).deviation > 0).all(1)
        return {**super().faults(params), "Component {} has a variance that is not positive.": flat}


def products(counts: Array, shares: Array, regressors: Array, errors: Array) -> Products:
    """From `shares` (components, rows), `errors` (components, responses, rows) and regressors, which all may share."""
    squares = (jnp.square(errors) * shares[:, None, :]).sum(2)
    if regressors.ndim == 2:
        design = contract_rows("kn,ijn->kij", shares, regressors[:, None] * regressors[None])
        cross = contract_rows("kdn,in->kdi", errors * shares[:, None, :], regressors)
    else:
        weighted = regressors * shares[:, None, :]
        design, cross = (contract_rows("kdn,kin->kdi", each, weighted) for each in (regressors, errors))
    return Products(counts, shares.sum(1), design, cross, squares)


def _log_prob(line: Line, statistics: Products, constant: float) -> Array:
    return -jnp.sum(statistics.observed[:, None] * (jnp.log(line.deviation) + constant) + statistics.squares / 2)


def _restate(statistics: Products, old: Line, new: Line) -> Products:
    ratio, shift = old.deviation / new.deviation, (old.coefficients - new.coefficients) / new.deviation[:, :, None]
    rescaled = ratio[:, :, None] * statistics.cross
    cross = rescaled + contract("kdi,kij->kdj", shift, statistics.design)
    squares = jnp.square(ratio) * statistics.squares + (shift * (rescaled + cross)).sum(2)
    return statistics._replace(cross=cross, squares=squares)
