"""Diagonal and spherical covariances, whose scales are standard deviations."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.core.numbers import divide
from jaxem.families.family import Form, linear_form
from jaxem.families.gaussian.covariance import LOG_ROOT_TAU, Covariance, Moments
from jaxem.families.gaussian.params import GaussianParams
from jaxem.kernels import device
from jaxem.kernels.fused import Features, SquaredNorm, Squares
from jaxem.kernels.products import contract_rows
from jaxem.kernels.reductions import columns_of, offsets, squared_distances, sum_terms

NARROW = 16
"""With fewer columns than this, rows go along the last axis, where they fill the vector registers."""


class Diagonal(Covariance):
    on_chip: Features = Squares()

    def shape(self, n_components: int, n_columns: int) -> tuple[int, ...]:
        return n_components, n_columns

    def n_features(self, n_columns: int) -> int:
        return 2 * n_columns + 1

    def scale(self, params: GaussianParams) -> Array:
        return jnp.sqrt(params.spread).reshape(len(params.mean), -1)

    def params(self, mean: Array, scale: Array, like: GaussianParams | None = None) -> GaussianParams:
        return GaussianParams.tree_unflatten(False, (mean, jnp.square(scale).reshape(self.shape(*mean.shape))))

    def from_diagonal(self, values: Array) -> Array:
        return values

    def diagonal(self, scale: Array) -> Array:
        return scale

    def column_norms(self, scale: Array) -> Array:
        return jnp.square(scale)

    def transpose(self, scale: Array) -> Array:
        return scale

    def invert(self, scale: Array) -> Array:
        return 1 / scale

    def compose(self, a: Array, b: Array) -> Array:
        return a * b

    def apply(self, scale: Array, vectors: Array) -> Array:
        return scale * vectors

    def outer(self, a: Array, b: Array) -> Array:
        return self.pool(a * b)

    def root(self, second: Array, size: Array, floor: Array) -> Array:
        # A negative variance shows how large the rounding errors are. The next step sees it in better units.
        variance = jnp.where(size > 0, jnp.abs(divide(second, size)), 1)
        return jnp.sqrt(jnp.maximum(variance, floor**2))

    def log(self, scale: Array) -> Array:
        return jnp.log(scale)

    def exp(self, free: Array) -> Array:
        return jnp.exp(free)

    def unexplained(self, residuals: Array) -> Array:
        return jnp.linalg.norm(residuals, axis=0)

    def centered_form(self, mean: Array, whitener: Array, log_peak: Array, gaps: bool = False) -> Form:
        whitener = jnp.broadcast_to(whitener, mean.shape)

        def moments(row: Array, responsibilities: Array) -> tuple[Array, Array]:
            z = offsets(row[None, :], mean, gaps) * whitener
            share = responsibilities[:, None] * z
            return share, share * z

        def by_columns(x: Array, responsibilities: Array) -> Any:
            def sums(column: tuple[Array, Array, Array]) -> tuple[Array, Array]:
                z = offsets(column[0][None], column[1][:, None], gaps) * column[2][:, None]
                return (responsibilities * z).sum(1), (responsibilities * z * z).sum(1)

            return (each.T for each in lax.map(sums, (columns_of(x), mean.T, whitener.T)))

        def read(x: Array) -> tuple[Array, Callable[[Array], Moments]]:
            scores = log_peak[:, None] - squared_distances(x, mean, whitener, gaps) / 2
            if x.shape[1] < NARROW // 2 and device.on_cpu():
                return scores, lambda shares: Moments(shares.sum(1), *by_columns(x, shares))
            return scores, lambda shares: Moments(shares.sum(1), *sum_terms(moments, x, shares.T))

        return Form(read, lambda sums: sums._replace(second=self.pool(sums.second)), 2 * sum(mean.shape))

    def gappy_form(self, mean: Array, whitener: Array, log_peak: Array, n_gaps: int) -> Form:
        form, zeros = self.centered_form(mean, whitener, log_peak, True), jnp.zeros_like(mean)
        excess = _log_density(zeros, whitener)

        def read(x: Array) -> tuple[Array, Callable[[Array], Any]]:
            (scores, collect), missing = form.read(x), jnp.isnan(x).astype(x.dtype)
            scores -= contract_rows("kd,nd->kn", excess, missing)
            return scores, lambda q: (collect(q), contract_rows("kn,nd->kd", q, missing))

        return Form(read, lambda sums: self._mend(form.finish(sums[0]), sums[1], zeros), form.width + mean.shape[1])

    def _mend(self, moments: Moments, missing: Array, z: Array) -> Moments:
        """Correct moments that took each of the `missing` values to be `z` deviations from the mean."""
        counts, first, second = moments
        return Moments(counts, first - missing * z, second + self.pool(missing * (1 - jnp.square(z))))

    def impute(self, mean: Array, scale: Array, x: Array, responsibilities: Array, n_gaps: int) -> Array:
        return contract_rows("kn,kd->nd", responsibilities, mean)

    def gap_cost(self, n_gaps: np.ndarray) -> np.ndarray:
        return 1 + 0.6 * (n_gaps > 0)

    def expanded_form(self, center: Array, mean: Array, whitener: Array, log_peak: Array, gaps: bool) -> Form:
        n_columns = mean.shape[1]
        offset = (mean - center) * whitener
        constant = log_peak - jnp.square(offset).sum(1) / 2
        coefficients = jnp.concatenate([offset * whitener, -jnp.square(whitener) / 2], axis=1)

        def finish(count: Array, sums: Array) -> Moments:
            raw = Moments(count, *jnp.split(sums[:, -coefficients.shape[1] :], [n_columns], axis=1))
            return self.shift(self.transform(raw, whitener), -offset)

        def with_gaps(x: Array) -> Array:
            return jnp.concatenate([self.wide_features(offsets(x, center, gaps)), jnp.isnan(x)], axis=1)

        def mended(count: Array, sums: Array) -> Moments:
            return self._mend(finish(count, sums[:, :-n_columns]), sums[:, -n_columns:], -offset)

        if gaps:
            every = jnp.concatenate([coefficients, -_log_density(offset, whitener)], axis=1)
            return linear_form(with_gaps, every, constant, mended)
        linear = functools.partial(linear_form, finish=finish, on_chip=self.on_chip, center=center)
        if n_columns >= NARROW:
            return linear(lambda x: self.wide_features(x - center), coefficients, constant)
        both = jnp.concatenate([constant[:, None], coefficients], axis=1)
        return linear(lambda x: self.narrow_features((x - center).T).T, both, None)

    # Both are written as one elementwise loop, where a concatenation would be several.

    def wide_features(self, x: Array) -> Array:
        """(x, x²), as (rows, features)."""
        x = x[:, None, :]
        return jnp.where(jnp.arange(2)[None, :, None] == 0, x, x * x).reshape(len(x), -1)

    def narrow_features(self, columns: Array) -> Array:
        """(1, x, x²), as (features, rows)."""
        y = jnp.concatenate([jnp.ones_like(columns[:1]), columns])
        each = np.arange(1, len(y))
        return y[np.r_[0, each, each]] * y[np.r_[0, 0 * each, each]]


class Spherical(Diagonal):
    on_chip = SquaredNorm()

    def shape(self, n_components: int, n_columns: int) -> tuple[int, ...]:
        return (n_components,)

    def n_features(self, n_columns: int) -> int:
        return n_columns + 2

    def pool(self, second: Array) -> Array:
        return second.sum(1, keepdims=True)

    def wide_features(self, x: Array) -> Array:
        return jnp.concatenate([x, jnp.square(x).sum(1, keepdims=True)], axis=1)

    def narrow_features(self, columns: Array) -> Array:
        return jnp.concatenate([jnp.ones_like(columns[:1]), columns, jnp.square(columns).sum(0, keepdims=True)])


def _log_density(z: Array, whitener: Array) -> Array:
    """Of one value in each column."""
    return -jnp.square(z) / 2 + jnp.log(whitener) - LOG_ROOT_TAU
