"""Gaussians whose covariance is a low-rank matrix plus a diagonal one."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core.checks import check_arrays, check_columns, check_count, check_shapes
from jaxem.core.fixed import require_whole
from jaxem.core.numbers import epsilon
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.trees import internal, pytree, static, take
from jaxem.families.family import Form
from jaxem.families.gaussian import Gaussian
from jaxem.families.gaussian.axial import Diagonal
from jaxem.families.gaussian.covariance import LOG_ROOT_TAU
from jaxem.families.gaussian.units import Units, any_at_floor, least_deviation, measure_units, standardize
from jaxem.families.linear.least_squares import LeastSquares, Line, Products, products
from jaxem.families.priors import NormalPrior, spread_over
from jaxem.kernels import cholesky
from jaxem.kernels.products import contract, contract_rows

T = TypeVar("T")


class FactorAnalyzerParams(NamedTuple):
    mean: Array
    """(components, columns)."""
    loadings: Array
    """(components, columns, rank)."""
    noise: Array
    """(components, columns): the variances that the factors leave."""


@pytree
class FactorAnalyzer(LeastSquares):
    """x = mean + loadings · z + noise, with `rank` standard normal factors z (Ghahramani and Hinton, 1996).

    Its cost is linear in the columns. The parameters are `FactorAnalyzerParams`, and `prior` is a `NormalPrior` on the
    mean and the noise.

    Examples:
        >>> model = jaxem.Mixture(jaxem.FactorAnalyzer(rank=4), 10)
    """

    rank: int = static()
    prior: NormalPrior | None = None
    units: Units | None = internal()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("rank", self.rank)

    def line(self, params: FactorAnalyzerParams) -> Line:
        return Line(jnp.concatenate([params.mean[:, :, None], params.loadings], axis=2), jnp.sqrt(params.noise))

    def params(self, line: Line) -> FactorAnalyzerParams:
        return FactorAnalyzerParams(line.coefficients[:, :, 0], line.coefficients[:, :, 1:], jnp.square(line.deviation))

    def with_form(self, params: FactorAnalyzerParams, log_weights: Array, rows: Rows, use: Callable[[Form], T]) -> T:
        deviation = jnp.sqrt(params.noise)
        loadings = params.loadings / deviation[:, :, None]
        precision = jnp.eye(self.rank)[None] + contract("kdi,kdj->kij", loadings, loadings)
        root = cholesky.floored_cholesky(precision, jnp.full_like(precision[:, 0], 0.5))
        inverse = cholesky.invert_lower(root)
        covariance = contract("kai,kaj->kij", inverse, inverse)  # Of z given a row.
        gain = contract("kij,kdj->kid", covariance, loadings)
        log_volume = jnp.log(cholesky.diagonal(root)).sum(1) + (jnp.log(deviation) + LOG_ROOT_TAU).sum(1)

        def read(x: Array) -> tuple[Array, Callable[[Array], Products]]:
            scaled = (x.T[None] - params.mean[:, :, None]) * (1 / deviation)[:, :, None]
            factors = contract_rows("kid,kdn->kin", gain, scaled)
            # As a sum of squares, the distance loses nothing where the factors explain nearly all.
            errors = scaled - contract_rows("kdi,kin->kdn", loadings, factors)
            distance = jnp.square(errors).sum(1) + jnp.square(factors).sum(1)
            regressors = jnp.concatenate([jnp.ones_like(factors[:, :1]), factors], axis=1)
            return (log_weights - log_volume)[:, None] - distance / 2, lambda q: products(
                q.sum(1), q, regressors, errors
            )

        def finish(sums: Products) -> Products:
            counts = sums.counts[:, None, None]
            return sums._replace(
                design=sums.design.at[:, 1:, 1:].add(counts * covariance),
                cross=sums.cross.at[:, :, 1:].add(-counts * gain.mT),
                squares=sums.squares + (counts * gain.mT * loadings).sum(2),
            )

        return use(Form(read, finish, 3 * params.mean.size))

    def expected_log_prob(self, params: FactorAnalyzerParams, statistics: Products) -> Array:
        squares = cholesky.diagonal(statistics.design)[:, 1:].sum()
        of_factors = -squares / 2 - statistics.counts.sum() * self.rank * LOG_ROOT_TAU
        return of_factors + super().expected_log_prob(params, statistics)

    def directions(self, params: FactorAnalyzerParams, fixed: FactorAnalyzerParams) -> Array:
        free = jnp.ones((len(params.mean), 1 + self.rank))
        free = free if fixed.mean is None else free.at[:, 0].set(~fixed.mean[:, 0] * 1.0)
        free = free if fixed.loadings is None else free.at[:, 1:].set(~fixed.loadings[:, 0] * 1.0)
        return jnp.eye(1 + self.rank)[None] * free[:, None]

    def check_fixed(self, fixed: FactorAnalyzerParams) -> None:
        require_whole("mean", fixed.mean)
        require_whole("loadings", fixed.loadings)

    def floor(self, line: Line) -> Array:
        # Where the factors explain a column entirely, its noise stops at what their precision matrix can resolve.
        # Within a factor of 2 it stays put, since a floor that followed the loadings would lower the ELBO.
        resolved = 16 * epsilon() ** 0.5 * jnp.linalg.norm(lax.stop_gradient(line.coefficients[:, :, 1:]), axis=2)
        rounding = least_deviation(self.units, line.coefficients[:, :, 0])
        return jnp.maximum(rounding, jnp.clip(line.deviation, resolved / 2, resolved))

    def regressor_scales(self, line: Line) -> Array:
        return jnp.ones(1 + self.rank)

    def prior_means(self, line: Line, prior: NormalPrior) -> tuple[Array, Array]:
        means = jnp.zeros_like(line.coefficients).at[:, :, 0].set(spread_over(prior.mean, line.deviation.shape))
        return means, jnp.zeros(1 + self.rank).at[0].set(1)

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> FactorAnalyzerParams:
        params = check_arrays(params, FactorAnalyzerParams)
        shape = n_components, check_columns(params.mean, 2, n_columns)
        meaning = f"{n_components} components of rank {self.rank} in {shape[1]} columns"
        return check_shapes(params, meaning, shape, (*shape, self.rank), shape)

    def row_cost(self, n_columns: int) -> int:
        if n_columns <= self.rank:
            raise ValueError(f"FactorAnalyzer needs a rank below the {n_columns} columns, not {self.rank}.")
        return n_columns * (self.rank + 2)

    def n_parameters(self, params: FactorAnalyzerParams) -> int:
        """Rotating the factors changes nothing."""
        return super().n_parameters(params) - len(params.mean) * self.rank * (self.rank - 1) // 2

    def adapt(self, points: Block, survey: Survey) -> Self:
        return dataclasses.replace(self, units=measure_units(Diagonal(), points, survey))

    def embed(self, x: Array) -> Array:
        return standardize(self.units, x)

    def rough(self, block: Block, n_components: int, key: Array) -> FactorAnalyzerParams:
        mean, variance = Gaussian("diag", units=self.units).rough(block, n_components, key)
        # EM never leaves loadings of 0.
        noise = jax.random.normal(key, (*mean.shape, self.rank), mean.dtype)
        return FactorAnalyzerParams(mean, noise * jnp.sqrt(variance / (2 * self.rank))[:, :, None], variance)

    def collapsed(self, params: FactorAnalyzerParams) -> Array:
        return any_at_floor(self.units, jnp.sqrt(params.noise), least_deviation(self.units, params.mean))

    def sample(self, params: FactorAnalyzerParams, key: Array, components: Array, covariates: Array | None) -> Array:
        def draw(row: tuple[Array, Array]) -> Array:
            mean, loadings, noise = take(params, row[0])
            z = jax.random.normal(row[1], (self.rank + len(mean),), mean.dtype)
            return mean + contract("di,i->d", loadings, z[: self.rank]) + jnp.sqrt(noise) * z[self.rank :]

        rows = components, jax.random.split(key, len(components))
        return lax.map(draw, rows, batch_size=max(1, 2**20 // params.loadings[0].size))
