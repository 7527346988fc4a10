"""Linear regressions of one response."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.core.checks import check_arrays, check_columns, check_shapes
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.trees import internal, pytree, take
from jaxem.families.family import Form
from jaxem.families.gaussian.axial import Diagonal
from jaxem.families.gaussian.covariance import LOG_ROOT_TAU
from jaxem.families.gaussian.units import Units, any_at_floor, least_deviation, measure_units, standardize
from jaxem.families.linear.least_squares import LeastSquares, Line, Products, products
from jaxem.families.priors import NormalPrior, spread_over
from jaxem.kernels.products import contract, contract_rows
from jaxem.kernels.reductions import group_means

T = TypeVar("T")


class LinearRegressionParams(NamedTuple):
    intercept: Array
    """(components,)."""
    coefficients: Array
    """(components, covariates)."""
    variance: Array
    """(components,)."""


@pytree
class LinearRegression(LeastSquares):
    """y given x, for data `(x, y)`, with NaN for a missing y. The parameters are `LinearRegressionParams`.

    `prior` is a `NormalPrior` on the coefficients, the intercept aside, and on the variance.

    Examples:
        >>> x = jax.numpy.linspace(0, 1, 100)
        >>> y = x * jax.numpy.tile(jax.numpy.array([4, -2]), 50) + 0.01 * jax.numpy.sin(1000 * x)
        >>> result = jaxem.fit(jaxem.Mixture(jaxem.LinearRegression(), 2), (x, y))
        >>> sorted(result.params.components.coefficients.ravel().round().tolist())
        [-2.0, 4.0]
    """

    prior: NormalPrior | None = None
    units: Units | None = internal()

    n_responses = 1
    takes_gaps = True

    def _origin(self, n_covariates: int) -> Array:
        """Covariates are measured from a typical row, or else their products would lose their digits."""
        return jnp.zeros(n_covariates) if self.units is None else self.units.origin[:-1]

    def line(self, params: LinearRegressionParams) -> Line:
        level = params.intercept + contract("ki,i->k", params.coefficients, self._origin(len(params.coefficients.T)))
        return Line(jnp.column_stack([level, params.coefficients])[:, None], jnp.sqrt(params.variance)[:, None])

    def params(self, line: Line) -> LinearRegressionParams:
        level, slopes = line.coefficients[:, 0, 0], line.coefficients[:, 0, 1:]
        intercept = level - contract("ki,i->k", slopes, self._origin(slopes.shape[1]))
        return LinearRegressionParams(intercept, slopes, jnp.square(line.deviation[:, 0]))

    def with_form(self, params: LinearRegressionParams, log_weights: Array, rows: Rows, use: Callable[[Form], T]) -> T:
        line = self.line(params)
        peaks = -jnp.log(line.deviation) - LOG_ROOT_TAU

        def read(x: Array) -> tuple[Array, Callable[[Array], Products]]:
            regressors, seen = self._regressors(x[:, :-1]), ~jnp.isnan(x[:, -1:].T)
            fitted = contract_rows("ki,in->kn", line.coefficients[:, 0], regressors)
            errors = jnp.where(seen, x[:, -1:].T - fitted, 0) * (1 / line.deviation)
            scores = log_weights[:, None] + seen * peaks - jnp.square(errors) / 2
            return scores, lambda q: products(q.sum(1), q * seen, regressors, errors[:, None])

        return use(Form(read, lambda sums: sums, line.coefficients[0].size ** 2 + 3 * len(peaks)))

    def _regressors(self, covariates: Array) -> Array:
        centered = covariates.T - self._origin(covariates.shape[1])[:, None]
        return jnp.concatenate([jnp.ones_like(centered[:1]), centered])

    def directions(self, params: LinearRegressionParams, fixed: LinearRegressionParams) -> Array:
        level, slopes = (
            jnp.ones(leaf.shape, bool) if mask is None else ~mask for leaf, mask in zip(params[:2], fixed, strict=False)
        )
        plain = jnp.eye(1 + slopes.shape[1])
        # With a fixed intercept, a line turns about x = 0 and not about the origin.
        turning = plain.at[0, 1:].set(self._origin(slopes.shape[1]))
        return jnp.where(level[:, None, None], plain[None], turning[None]) * jnp.column_stack([level, slopes])[:, None]

    def check_fixed(self, fixed: LinearRegressionParams) -> None:
        """Any coefficient can be fixed alone."""

    def floor(self, line: Line) -> Array:
        reach = jnp.abs(self.params(line).intercept)[:, None] + jnp.abs(line.coefficients[:, :, 0])
        return least_deviation(self._response_units, 4 * reach)

    @property
    def _response_units(self) -> Units | None:
        return take(self.units, slice(-1, None))

    def regressor_scales(self, line: Line) -> Array:
        ones = jnp.ones(line.coefficients.shape[2])
        return ones if self.units is None else ones.at[1:].set(self.units.unit[:-1])

    def prior_means(self, line: Line, prior: NormalPrior) -> tuple[Array, Array]:
        n_components, _, n_regressors = line.coefficients.shape
        means = jnp.pad(spread_over(prior.mean, (n_components, n_regressors - 1)), [(0, 0), (1, 0)])
        return means[:, None], jnp.ones(n_regressors).at[0].set(0)

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> LinearRegressionParams:
        params = check_arrays(params, LinearRegressionParams)
        n_covariates = check_columns(params.coefficients, 2, n_columns and n_columns - 1)
        meaning = f"{n_components} regressions on {n_covariates} covariates"
        return check_shapes(params, meaning, (n_components,), (n_components, n_covariates), (n_components,))

    def admits(self, x: Array) -> Array:
        return self.holds(x) | (jnp.isnan(x) & (jnp.arange(x.shape[1]) == x.shape[1] - 1)[None])

    def row_cost(self, n_columns: int) -> int:
        return (n_columns + 1) * (n_columns + 2) // 2

    def adapt(self, points: Block, survey: Survey) -> Self:
        return dataclasses.replace(self, units=measure_units(Diagonal(), points, survey))

    def embed(self, x: Array) -> Array:
        """Lines differ in their residuals from the common one, and in how those go with the covariates."""
        points = standardize(self.units, x)
        points -= points.mean(0, keepdims=True)
        covariates, response = points[:, :-1], points[:, -1:]
        residuals = response - contract("ni,ij->nj", covariates, jnp.linalg.lstsq(covariates, response)[0])
        residuals /= jnp.abs(residuals).mean() + 1e-6
        return jnp.column_stack([residuals, residuals * jnp.tanh(covariates), covariates / 4])

    def rough(self, block: Block, n_components: int, key: Array) -> LinearRegressionParams:
        assert block.labels is not None
        level = group_means(block.x[:, -1:], block.weights, block.labels, n_components)
        variance = jnp.average(jnp.square(block.x[:, -1] - level[block.labels, 0]), weights=block.weights)
        flat = jnp.pad(level, [(0, 0), (0, block.x.shape[1] - 1)])[:, None]
        line = Line(flat, jnp.broadcast_to(jnp.sqrt(variance), level.shape))
        return self.params(line._replace(deviation=jnp.maximum(line.deviation, self.floor(line))))

    def collapsed(self, params: LinearRegressionParams) -> Array:
        line = self.line(params)
        return any_at_floor(self._response_units, line.deviation, 2 * self.floor(line))

    def impute(self, params: LinearRegressionParams, x: Array, responsibilities: Array, n_gaps: int) -> Array:
        fitted = contract_rows("ki,in->kn", self.line(params).coefficients[:, 0], self._regressors(x[:, :-1]))
        return x.at[:, -1].set((responsibilities * fitted).sum(0))

    def sample(self, params: LinearRegressionParams, key: Array, components: Array, covariates: Array | None) -> Array:
        assert covariates is not None
        intercept, coefficients, variance = take(params, components)
        noise = jax.random.normal(key, variance.shape, variance.dtype)
        return intercept + (coefficients * covariates).sum(1) + jnp.sqrt(variance) * noise
