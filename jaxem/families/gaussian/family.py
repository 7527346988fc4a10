"""The Gaussian family."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxem.core import trees
from jaxem.core.checks import check_choice, check_columns, check_leaf, check_prior, check_shape, check_type
from jaxem.core.fixed import hold, require_whole
from jaxem.core.numbers import as_floats, divide, epsilon
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.trees import internal, pytree, static
from jaxem.families.family import Family, Form
from jaxem.families.gaussian import forms
from jaxem.families.gaussian.axial import Diagonal, Spherical
from jaxem.families.gaussian.covariance import Covariance, Moments
from jaxem.families.gaussian.dense import Full, Tied
from jaxem.families.gaussian.params import GaussianParams
from jaxem.families.gaussian.units import Units, any_at_floor, least_deviation, measure_units, standardize
from jaxem.families.priors import NormalPrior, spread_over
from jaxem.kernels.reductions import escalate, group_means

T = TypeVar("T")

COVARIANCES = {"full": Full(), "tied": Tied(), "diag": Diagonal(), "spherical": Spherical()}


@pytree
class Gaussian(Family):
    """Normal components, with NaN for a missing value. The parameters are `GaussianParams`.

    Args:
        covariance: `"full"`, `"tied"` (one matrix for all components), `"diag"` or `"spherical"`.
        prior: A `NormalPrior`, for MAP estimates.
        reg_covar: Added to every variance after the M step, as in scikit-learn. `fit` does not need it, since
            variances have a floor just above rounding error. A density that serves as a training loss does.

    Examples:
        >>> model = jaxem.Mixture(jaxem.Gaussian("diag"), 3)
    """

    covariance: str = static(default="full")
    prior: NormalPrior | None = None
    reg_covar: Any = dataclasses.field(default=None, kw_only=True)
    units: Units | None = internal()

    takes_gaps = True

    def __post_init__(self) -> None:
        check_choice("covariance", self.covariance, COVARIANCES)
        check_prior(self, NormalPrior)
        check_leaf(self, "reg_covar", lambda value: value >= 0, "at least 0")

    @property
    def _type(self) -> Covariance:
        return COVARIANCES[self.covariance]

    def with_form(self, params: GaussianParams, log_weights: Array, rows: Rows, use: Callable[[Form], T]) -> T:
        def allowing(n_gaps: int) -> T:
            return self.with_peaks(params, log_weights + self.log_peak(params), rows.load, n_gaps, use)

        if rows.gaps is None:
            return escalate(rows.any_gaps(), [lambda: allowing(0), lambda: allowing(params.mean.shape[1])])
        return allowing(min(rows.gaps, params.mean.shape[1]))

    def with_peaks(self, params: GaussianParams, peaks: Array, load: float, n_gaps: int, use: Callable[[Form], T]) -> T:
        """Scores are `peaks`, less half the squared Mahalanobis distance."""
        return forms.with_form(self._type, params.mean, self._type.scale(params), peaks, load, n_gaps, use)

    def log_peak(self, params: GaussianParams) -> Array:
        return forms.log_peak(self._type, params.mean, self._type.scale(params))

    def expected_log_prob(self, params: GaussianParams, statistics: Moments) -> Array:
        return jnp.sum(statistics.counts * self.log_peak(params)) - self._type.diagonal(statistics.second).sum() / 2

    def log_prior(self, params: GaussianParams) -> ArrayLike:
        if self.prior is None:
            return 0.0
        moments, rows = self._imaginary(params, self.prior)
        log_scales = jnp.broadcast_to(jnp.log(self._type.diagonal(self._type.scale(params))), params.mean.shape)
        return -jnp.sum(rows[:, None] * log_scales) - self._type.diagonal(moments.second).sum() / 2

    def _imaginary(self, params: GaussianParams, prior: NormalPrior) -> tuple[Moments, Array]:
        """The prior as moments about `params`, and as rows for each component's covariance to be divided by."""
        kind, (n_components, n_columns) = self._type, params.mean.shape
        whitener = kind.invert(kind.scale(params))
        if np.ndim(prior.covariance) == 2 and not isinstance(kind, Diagonal):
            covariance = spread_over(prior.covariance, (len(whitener), n_columns, n_columns))
        else:
            variances = jnp.broadcast_to(spread_over(prior.covariance, (n_columns,)), (len(whitener), n_columns))
            covariance = kind.pool(kind.from_diagonal(variances))
        second = prior.covariance_weight * kind.compose(kind.compose(whitener, covariance), kind.transpose(whitener))
        about_prior = Moments(spread_over(prior.mean_weight, (n_components,)), jnp.zeros_like(params.mean), second)
        offset = kind.apply(whitener, spread_over(prior.mean, params.mean.shape) - params.mean)
        rows = spread_over(prior.covariance_weight, (n_components,)) * len(whitener) / n_components
        return kind.shift(about_prior, offset), rows

    def maximize(self, params: GaussianParams, statistics: Moments, fixed: GaussianParams) -> GaussianParams:
        return self.maximize_scaled(params, statistics, statistics.counts, fixed)

    def maximize_scaled(
        self, params: GaussianParams, moments: Moments, rows: Array, fixed: GaussianParams
    ) -> GaussianParams:
        """For moments whose weights need not add up to `rows`."""
        kind, scale = self._type, self._type.scale(params)
        if self.prior is not None:
            moments, rows = trees.add((moments, rows), self._imaginary(params, self.prior))
        step = divide(moments.first, moments.counts[:, None])
        step = hold(fixed.mean, jnp.zeros_like(step), step)
        mean = params.mean + kind.apply(scale, step)
        scatter = moments.second - kind.outer(moments.first, step)
        size = self.implied_statistics(params, rows).second
        if self.reg_covar is not None:
            whitener = kind.invert(scale)
            scatter += self.reg_covar * kind.compose(kind.compose(whitener, size), kind.transpose(whitener))
        # A scale cannot shrink by more than the moments resolve. The next step measures them in better units.
        resolved = jnp.sqrt(8 * epsilon() * jnp.abs(divide(kind.diagonal(moments.second), kind.diagonal(size))))
        floor = jnp.maximum(self._floor(mean, scale) / kind.diagonal(scale), lax.stop_gradient(resolved) + epsilon())
        change = kind.root(scatter, size, floor)
        return kind.params(mean, kind.compose(scale, change), like=params)

    def check_fixed(self, fixed: GaussianParams) -> None:
        if not isinstance(self._type, Diagonal):
            require_whole(f"A mean with a {self.covariance} covariance", fixed.mean)
            require_whole(f"A {self.covariance} covariance", fixed.spread, per_component=not self._type.shared)

    def _floor(self, mean: Array, scale: Array) -> Array:
        """The least diagonal of a scale."""
        shared_axes = tuple(axis for axis in (0, 1) if scale.shape[axis] == 1)
        return least_deviation(self.units, mean).max(shared_axes, keepdims=True)

    def restate(self, statistics: Moments, old: GaussianParams, new: GaussianParams) -> Moments:
        if old is new:
            return statistics
        kind = self._type
        whitener = kind.invert(kind.scale(new))
        rescaled = kind.transform(statistics, kind.compose(whitener, kind.scale(old)))
        return kind.shift(rescaled, kind.apply(whitener, old.mean - new.mean))

    def implied_statistics(self, params: GaussianParams, count: Array) -> Moments:
        counts = jnp.broadcast_to(count[:, None], params.mean.shape)
        if self._type.shared:
            counts = counts.sum(0, keepdims=True)
        return Moments(count, jnp.zeros_like(params.mean), self._type.pool(self._type.from_diagonal(counts)))

    def unconstrain(self, params: GaussianParams, reference: GaussianParams) -> tuple[Array, Array]:
        kind = self._type
        whitener = kind.invert(kind.scale(reference))
        return kind.apply(whitener, params.mean - reference.mean), kind.log(kind.compose(whitener, kind.scale(params)))

    def constrain(self, free: tuple[Array, Array], reference: GaussianParams) -> GaussianParams:
        kind, unit = self._type, self._type.scale(reference)
        mean = reference.mean + kind.apply(unit, free[0])
        scale = kind.compose(unit, kind.exp(free[1]))
        shortfall = jnp.maximum(self._floor(mean, scale) - kind.diagonal(scale), 0)
        return kind.params(mean, scale + kind.from_diagonal(shortfall), like=reference)

    def take(self, params: GaussianParams, components: Any) -> GaussianParams:
        spread = params.spread if self._type.shared else params.spread[components]
        return GaussianParams.tree_unflatten(params.factored, (params.mean[components], spread))

    def reunite(self, statistics: Moments, components: Array, n_components: int) -> Moments:
        if not self._type.shared:
            return super().reunite(statistics, components, n_components)
        counts, first = super().reunite(statistics[:2], components, n_components)
        return Moments(counts, first, statistics.second.sum(0))

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> GaussianParams:
        check_type("The components' parameters", params, GaussianParams, "GaussianParams(mean, covariance)")
        fitted = check_columns(params.mean, 2, n_columns)
        meaning = f"{n_components} {self.covariance} Gaussians in {fitted} columns"
        check_shape("mean", params.mean, (n_components, fitted), meaning)
        check_shape("covariance", params.spread, self._type.shape(n_components, fitted), meaning)
        if params.factored and isinstance(self._type, Diagonal):
            raise ValueError(f"These are the parameters of tied Gaussians, not of {self.covariance} ones.")
        return as_floats(params)

    def canonical(self, params: GaussianParams) -> GaussianParams:
        return self._type.params(params.mean, self._type.scale(params)) if self._type.shared else params

    def faults(self, params: GaussianParams) -> dict[str, Array]:
        scale = self._type.scale(params)
        usable = jnp.isfinite(scale).reshape(len(scale), -1).all(1) & (self._type.diagonal(scale) > 0).all(1)
        return {
            "The mean of component {} is not finite.": ~jnp.isfinite(params.mean).all(1),
            "The covariance of component {} is not positive definite.": ~usable,
        }

    def row_cost(self, n_columns: int) -> int:
        return self._type.n_features(n_columns)

    def n_parameters(self, params: GaussianParams) -> int:
        n_components, n_columns = params.mean.shape
        if isinstance(self._type, Diagonal):
            return params.mean.size + params.spread.size
        return params.mean.size + (1 if self._type.shared else n_components) * n_columns * (n_columns + 1) // 2

    def gap_cost(self, n_gaps: np.ndarray) -> np.ndarray:
        return self._type.gap_cost(n_gaps)

    def adapt(self, points: Block, survey: Survey) -> Self:
        units = measure_units(self._type, points, survey)
        if isinstance(self._type, Spherical):  # One variance serves all columns, so they share one unit.
            varies = ~units.redundant | units.redundant.all()
            unit, floor = (jnp.full_like(each, jnp.where(varies, each, 0).max()) for each in (units.unit, units.floor))
            units = units._replace(unit=unit, floor=floor)
        return dataclasses.replace(self, units=units)

    def embed(self, x: Array) -> Array:
        return standardize(self.units, x)

    def rough(self, block: Block, n_components: int, key: Array) -> GaussianParams:
        assert block.labels is not None
        kind = self._type
        mean = group_means(block.x, block.weights, block.labels, n_components)
        shares = block.weights[:, None] / block.weights.sum()
        variance = (shares * jnp.square(block.x - mean[block.labels])).sum(0, keepdims=True)
        variance = jnp.broadcast_to(variance, (1 if kind.shared else n_components, mean.shape[1]))
        second, size = (kind.pool(kind.from_diagonal(each)) for each in (variance, jnp.ones_like(variance)))
        deviation = jnp.sqrt(kind.diagonal(second) / kind.diagonal(size))
        return kind.params(mean, kind.from_diagonal(jnp.maximum(deviation, self._floor(mean, second))))

    def collapsed(self, params: GaussianParams) -> Array:
        scale = self._type.scale(params)
        return any_at_floor(self.units, self._type.diagonal(scale), self._floor(params.mean, scale))

    def impute(self, params: GaussianParams, x: Array, responsibilities: Array, n_gaps: int) -> Array:
        return self._type.impute(params.mean, self._type.scale(params), x, responsibilities, n_gaps)

    def sample(self, params: GaussianParams, key: Array, components: Array, covariates: Array | None) -> Array:
        scale = self._type.scale(params)
        # A CPU vectorizes draws only along a long last axis, and the barrier keeps it long.
        z = jax.random.normal(key, (len(components) * params.mean.shape[1],), params.mean.dtype)
        z = lax.optimization_barrier(z).reshape(-1, params.mean.shape[1])
        if self._type.shared:
            return params.mean[components] + self._type.apply(scale, z)

        def draw(row: tuple[Array, Array]) -> Array:
            return params.mean[row[0]] + self._type.apply(scale[row[0]][None], row[1][None])[0]

        return lax.map(draw, (components, z), batch_size=max(1, 2**17 // scale[0].size))
