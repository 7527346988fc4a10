"""The scale of each column, measured so that neither far clusters nor outliers inflate it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxem.core.numbers import divide, epsilon
from jaxem.core.rows import Block, Survey
from jaxem.families.gaussian.covariance import Covariance
from jaxem.kernels.reductions import fill, fill_by_group


class Units(NamedTuple):
    """One value per column."""

    origin: Array
    """A row that is no outlier."""
    unit: Array
    """The typical gap between two rows."""
    floor: Array
    """The least standard deviation of any component."""
    redundant: Array
    """Whether the column is constant, or the covariance type explains it entirely by earlier columns."""


def least_deviation(units: Units | None, mean: Array) -> Array:
    """Wider than the rounding of the mean, and than the floor of its column."""
    rounding = jnp.maximum(2 * epsilon() * jnp.abs(lax.stop_gradient(mean)), jnp.finfo(mean.dtype).tiny ** 0.4)
    return rounding if units is None else jnp.maximum(jnp.where(units.redundant[None], 0, rounding), units.floor[None])


def any_at_floor(units: Units | None, deviation: Array, floor: Array) -> Array:
    """In a column that is not redundant."""
    at_floor = deviation <= 1.01 * floor
    return jnp.any(at_floor if units is None else at_floor & ~units.redundant[None])


def standardize(units: Units | None, x: Array) -> Array:
    return fill(
        x if units is None else jnp.where(units.redundant[None], 0, (x - units.origin[None]) / units.unit[None])
    )


def measure_units(covariance: Covariance, sample: Block, survey: Survey) -> Units:
    # Only complete rows can show that a column is redundant, and only if they are many.
    complete = sample.weights * ~jnp.isnan(sample.x).any(1)
    telling = jnp.where(jnp.sum(complete > 0) > 2 * sample.x.shape[1], complete, sample.weights)
    sample = sample._replace(x=fill_by_group(sample.x, sample.weights, sample.numbers, 1))
    x, weights = sample.x, telling[:, None] / telling.sum()
    magnitude = jnp.maximum(jnp.abs(survey.low), jnp.abs(survey.high))
    fallback = jnp.where(survey.high > survey.low, survey.high - survey.low, jnp.where(magnitude > 0, magnitude, 1))
    origin, unit = _typical_row_and_gap(sample, fallback)

    # Subtracting a row first leaves a constant column exactly 0. Far rows are drawn in, which keeps linear relations.
    offsets = (x - origin[None]) / unit[None]
    pull = jnp.sqrt(weights) / jnp.maximum(1, jnp.abs(offsets).max(1, keepdims=True))
    residuals = offsets * pull
    whole, left = jnp.linalg.norm(residuals, axis=0), covariance.unexplained(residuals)
    rounding = epsilon() * jnp.linalg.norm((jnp.abs(x) + jnp.abs(origin[None])) / unit[None] * pull, axis=0)
    explained = (left <= 1.5 * rounding + 8 * epsilon() * whole) & (left < 1e-2 * whole)
    redundant = explained | (survey.high == survey.low)

    # A redundant column holds only rounding error, so its floor is far above that, and the same for all components.
    wide = 8 * epsilon() ** 0.5 * unit + 64 * epsilon() * magnitude
    return Units(origin, unit, jnp.where(redundant, wide, 64 * epsilon() * unit), redundant)


def _typical_row_and_gap(sample: Block, fallback: Array) -> tuple[Array, Array]:
    """Of a few rows, the one nearest to all others, and the geometric mean of its nonzero gaps to them."""
    rows = sample.x[jnp.sum(sample.weights > 0) * jnp.arange(8) // 8]

    def mean_log_gap(row: Array) -> Array:
        gaps = jnp.abs(sample.x - row[None]) / fallback[None]
        weights = jnp.where(gaps > 0, sample.weights[:, None], 0)
        return divide((weights * jnp.log(jnp.where(gaps > 0, gaps, 1))).sum(0), weights.sum(0))

    logs = lax.map(mean_log_gap, rows)
    nearest = logs.sum(1).argmin()
    return rows[nearest], fallback * jnp.exp(logs[nearest])
