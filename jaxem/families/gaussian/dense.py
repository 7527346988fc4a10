"""Full and tied covariances, whose scales are lower Cholesky factors."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core.numbers import divide, epsilon
from jaxem.families.family import Form, linear_form
from jaxem.families.gaussian.covariance import Covariance, Moments
from jaxem.families.gaussian.gaps import marginalize
from jaxem.families.gaussian.params import GaussianParams
from jaxem.kernels import cholesky, device
from jaxem.kernels.fused import Products
from jaxem.kernels.products import contract, contract_rows
from jaxem.kernels.reductions import columns_of


class Full(Covariance):
    def shape(self, n_components: int, n_columns: int) -> tuple[int, ...]:
        return n_components, n_columns, n_columns

    def n_features(self, n_columns: int) -> int:
        return (n_columns + 1) * (n_columns + 2) // 2

    def scale(self, params: GaussianParams) -> Array:
        return jnp.tril(params.spread)

    def params(self, mean: Array, scale: Array, like: GaussianParams | None = None) -> GaussianParams:
        return GaussianParams.tree_unflatten(True, (mean, scale))

    def from_diagonal(self, values: Array) -> Array:
        return jnp.where(_identity(values), values[:, :, None], 0)

    def diagonal(self, scale: Array) -> Array:
        return cholesky.diagonal(scale)

    def column_norms(self, scale: Array) -> Array:
        return jnp.square(scale).sum(1)

    def transpose(self, scale: Array) -> Array:
        return scale.mT

    def invert(self, scale: Array) -> Array:
        return cholesky.invert_lower(scale)

    def compose(self, a: Array, b: Array) -> Array:
        return contract("kij,kjl->kil", a, b)

    def apply(self, scale: Array, vectors: Array) -> Array:
        return contract("kij,kj->ki", scale, vectors)

    def outer(self, a: Array, b: Array) -> Array:
        return a[:, :, None] * b[:, None, :]

    def root(self, second: Array, size: Array, floor: Array) -> Array:
        count = size[:, :1, :1]
        return cholesky.floored_cholesky(jnp.where(count > 0, divide(second, count), _identity(second)), floor)

    def log(self, scale: Array) -> Array:
        return jnp.tril(scale, -1) + self.from_diagonal(jnp.log(self.diagonal(scale)))

    def exp(self, free: Array) -> Array:
        return jnp.tril(free, -1) + self.from_diagonal(jnp.exp(self.diagonal(free)))

    def unexplained(self, residuals: Array) -> Array:
        n_columns = residuals.shape[1]
        # The extra rows keep a redundant column from lending its rounding error to later ones as a regressor.
        padded = jnp.concatenate([residuals, epsilon() * jnp.diag(jnp.linalg.norm(residuals, axis=0))])
        return jnp.abs(jnp.diagonal(jnp.linalg.qr(padded, mode="r")[:n_columns]))

    def centered_form(self, mean: Array, whitener: Array, log_peak: Array) -> Form:
        whitener = jnp.broadcast_to(whitener, (len(mean), *whitener.shape[1:]))

        def read(x: Array) -> tuple[Array, Callable[[Array], Moments]]:
            if x.shape[1] <= 3 and len(x) >= 2048 and device.on_cpu():
                return _written_out(mean, whitener, log_peak, x)
            z = contract_rows("kij,kjn->kin", whitener, x.T[None] - mean[:, :, None])

            def collect(responsibilities: Array) -> Moments:
                shares = z * responsibilities[:, None, :]
                return Moments(responsibilities.sum(1), shares.sum(2), contract_rows("kin,kjn->kij", shares, z))

            return log_peak[:, None] - jnp.square(z).sum(1) / 2, collect

        return Form(read, lambda sums: sums._replace(second=self.pool(sums.second)), 3 * mean.size)

    def gappy_form(self, mean: Array, whitener: Array, log_peak: Array, n_gaps: int) -> Form:
        def read(x: Array) -> tuple[Array, Callable[[Array], Moments]]:
            z, unknown, log_volume = marginalize(mean, whitener, x, n_gaps)

            def collect(responsibilities: Array) -> Moments:
                shares = responsibilities[:, None, :]
                second = contract_rows("kin,kjn->kij", z * shares, z)
                second += contract_rows("gkin,gkjn->gkij", unknown * shares[None], unknown).sum(0)
                return Moments(responsibilities.sum(1), (z * shares).sum(2), second)

            return log_peak[:, None] + log_volume - jnp.square(z).sum(1) / 2, collect

        return Form(read, lambda sums: sums._replace(second=self.pool(sums.second)), 3 * mean.size * (1 + n_gaps))

    def impute(self, mean: Array, scale: Array, x: Array, responsibilities: Array, n_gaps: int) -> Array:
        if n_gaps == 0:
            return x
        z = marginalize(mean, self.invert(scale), x, n_gaps)[0]
        means = mean[:, :, None] + contract_rows("kij,kjn->kin", jnp.broadcast_to(scale, (*mean.shape, len(x.T))), z)
        return (means * responsibilities[:, None, :]).sum(0).T

    def gap_cost(self, n_gaps: np.ndarray) -> np.ndarray:
        return np.where(n_gaps > 0, 4 + 4 * n_gaps + n_gaps**2, 1)

    def expands_well(self, n_components: int, n_columns: int, gaps: bool) -> bool:
        return not gaps and n_columns <= min(128, 8 * n_components)

    def expanded_form(self, center: Array, mean: Array, whitener: Array, log_peak: Array, gaps: bool) -> Form:
        # With y = (1, x − center), the log-density is a quadratic form in y, and y ⊗ y holds all three moments.
        i, j = np.triu_indices(mean.shape[1] + 1)
        position = np.zeros((mean.shape[1] + 1,) * 2, np.int32)
        position[i, j] = position[j, i] = np.arange(len(i))
        affine = jnp.concatenate([self.apply(whitener, center - mean)[:, :, None], whitener], axis=2)
        quadratic = self.compose(affine.mT, affine)[:, i, j] * np.where(i == j, -0.5, -1.0).astype(mean.dtype)[None]

        def features(x: Array) -> Array:
            y = jnp.concatenate([jnp.ones_like(x[:, :1].T), (x - center).T])
            return (y[i] * y[j]).T

        def finish(count: Array, sums: Array) -> Moments:
            half = self.compose(affine, sums[:, position])
            return Moments(count, half[:, :, 0], self.compose(half, affine.mT))

        coefficients = quadratic + jnp.where(j[None] == 0, log_peak[:, None], 0)
        return linear_form(features, coefficients, None, finish, Products(), center)


class Tied(Full):
    shared = True

    def shape(self, n_components: int, n_columns: int) -> tuple[int, ...]:
        return n_columns, n_columns

    def n_features(self, n_columns: int) -> int:
        return 2 * n_columns + 1

    def scale(self, params: GaussianParams) -> Array:
        return (jnp.tril(params.spread) if params.factored else jnp.linalg.cholesky(params.spread))[None]

    def params(self, mean: Array, scale: Array, like: GaussianParams | None = None) -> GaussianParams:
        if like is None or like.factored:
            return super().params(mean, scale[0])
        return GaussianParams(mean, self.compose(scale, scale.mT)[0])

    def apply(self, scale: Array, vectors: Array) -> Array:
        return contract("ij,kj->ki", scale[0], vectors)

    def outer(self, a: Array, b: Array) -> Array:
        return contract("ki,kj->ij", a, b)[None]

    def pool(self, second: Array) -> Array:
        return second.sum(0, keepdims=True)

    def expands_well(self, n_components: int, n_columns: int, gaps: bool) -> bool:
        return not gaps

    def expanded_form(self, center: Array, mean: Array, whitener: Array, log_peak: Array, gaps: bool) -> Form:
        # One whitening serves all components, and the second moment does not depend on which of them a row joins.
        offset = self.apply(whitener, mean - center)
        constant = log_peak - jnp.square(offset).sum(1) / 2

        def read(x: Array) -> tuple[Array, Callable[[Array], Moments]]:
            z = contract_rows("ij,nj->in", whitener[0], x - center)

            def collect(responsibilities: Array) -> Moments:
                second = contract_rows("in,jn->ij", z * responsibilities.sum(0, keepdims=True), z)
                return Moments(responsibilities.sum(1), contract_rows("kn,in->ki", responsibilities, z), second[None])

            scores = contract_rows("ki,in->kn", offset, z)
            return scores + constant[:, None] - jnp.square(z).sum(0, keepdims=True) / 2, collect

        return Form(read, lambda sums: self.shift(sums, -offset), len(mean) + 2 * mean.shape[1])


def _written_out(mean: Array, whitener: Array, log_peak: Array, x: Array) -> tuple[Array, Callable[[Array], Moments]]:
    """The centered form without matrix products, which at 2 or 3 columns cost more to set up than to do."""
    offsets = [column[None] - center[:, None] for column, center in zip(columns_of(x), mean.T, strict=True)]
    z = [sum(whitener[:, i, j, None] * offsets[j] for j in range(i + 1)) for i in range(len(offsets))]

    def collect(q: Array) -> Moments:
        pairs = [[(q * z[max(i, j)] * z[min(i, j)]).sum(1) for i in range(len(z))] for j in range(len(z))]
        return Moments(q.sum(1), jnp.array([(q * each).sum(1) for each in z]).T, jnp.array(pairs).T)

    return log_peak[:, None] - sum(each * each for each in z) / 2, collect


def _identity(like: Array) -> Array:
    return jnp.eye(like.shape[-1], dtype=bool)[None]
