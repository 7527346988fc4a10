"""An exponential family of the user's own."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core.checks import check_arrays, check_shapes
from jaxem.core.numbers import divide, float_type
from jaxem.core.rows import Block, Rows
from jaxem.core.trees import pytree, static
from jaxem.families.family import Family, Form, linear_form

T = TypeVar("T")


class ExponentialFamilyParams(NamedTuple):
    natural: Array
    """(components, statistics)."""


class Sums(NamedTuple):
    counts: Array
    statistics: Array
    base: Array


@pytree
class ExponentialFamily(Family):
    """log p(x) = natural · statistics(x) − log_normalizer(natural) + log_base(x).

    Each function is for one row, of shape (columns,), or one component. The parameters are `ExponentialFamilyParams`.

    Args:
        statistics: From a row, a vector.
        log_normalizer: From a vector of natural parameters, a number.
        from_moments: From the mean of the statistics, the natural parameters that have that mean.
        log_base: From a row, the rest of its log-density, if there is any.
        draw: From a key and natural parameters, a row. Only `sample` needs it.

    Examples:
        >>> import jax.numpy as jnp
        >>> exponential = jaxem.ExponentialFamily(lambda x: -x, lambda rate: -jnp.log(rate).sum(), lambda m: -1 / m)
        >>> jaxem.fit(jaxem.Mixture(exponential, 1), [1.0, 3.0]).params.components.natural.tolist()
        [[0.5]]
    """

    statistics: Callable[[Array], Array] = static()
    log_normalizer: Callable[[Array], Array] = static()
    from_moments: Callable[[Array], Array] = static()
    log_base: Callable[[Array], Array] | None = static(default=None)
    draw: Callable[[Array, Array], Array] | None = static(default=None)

    continuous = False
    description = "in a row whose statistics and log_base are finite"

    def _features(self, x: Array) -> Array:
        """(rows, 1 + statistics + 1)."""
        ones = jnp.ones(len(x), x.dtype)
        base = 0 * ones if self.log_base is None else jax.vmap(self.log_base)(x)
        return jnp.column_stack([ones, jax.vmap(self.statistics)(x), base])

    def _log_normalizers(self, params: ExponentialFamilyParams) -> Array:
        return jax.vmap(self.log_normalizer)(params.natural)

    def with_form(self, params: ExponentialFamilyParams, log_weights: Array, rows: Rows, use: Callable[[Form], T]) -> T:
        constant = log_weights - self._log_normalizers(params)
        coefficients = jnp.column_stack([constant, params.natural, jnp.ones_like(constant)])
        return use(linear_form(self._features, coefficients, None, lambda n, sums: Sums(n, sums[:, 1:-1], sums[:, -1])))

    def expected_log_prob(self, params: ExponentialFamilyParams, statistics: Sums) -> Array:
        linear = jnp.sum(params.natural * statistics.statistics)
        return linear + jnp.sum(statistics.base - statistics.counts * self._log_normalizers(params))

    def maximize(self, params: ExponentialFamilyParams, statistics: Sums, fixed: Any) -> ExponentialFamilyParams:
        counts = statistics.counts[:, None]
        moments = jnp.where(counts > 0, divide(statistics.statistics, counts), self._moments(params))
        return ExponentialFamilyParams(jax.vmap(self.from_moments)(moments))

    def _moments(self, params: ExponentialFamilyParams) -> Array:
        return jax.vmap(jax.grad(self.log_normalizer))(params.natural)

    def implied_statistics(self, params: ExponentialFamilyParams, count: Array) -> Sums:
        return Sums(count, count[:, None] * self._moments(params), jnp.zeros_like(count))

    def _units(self, params: ExponentialFamilyParams) -> Array:
        """The standard deviations of the statistics."""
        variances = lax.map(lambda natural: jnp.diagonal(jax.hessian(self.log_normalizer)(natural)), params.natural)
        return jnp.sqrt(jnp.where(variances > 0, variances, 1))

    def unconstrain(self, params: ExponentialFamilyParams, reference: ExponentialFamilyParams) -> Array:
        return (params.natural - reference.natural) * self._units(reference)

    def constrain(self, free: Array, reference: ExponentialFamilyParams) -> ExponentialFamilyParams:
        # The natural parameters' domain is not known. Outside it the objective is NaN, which safeguards reject.
        return ExponentialFamilyParams(reference.natural + free / self._units(reference))

    def _size(self, n_columns: int) -> int:
        return jax.eval_shape(self._features, jax.ShapeDtypeStruct((1, n_columns), float_type())).shape[1] - 2

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> ExponentialFamilyParams:
        params = check_arrays(params, ExponentialFamilyParams)
        size = params.natural.shape[-1] if n_columns is None else self._size(n_columns)
        return check_shapes(params, f"{n_components} components of {size} statistics", (n_components, size))

    def faults(self, params: ExponentialFamilyParams) -> dict[str, Array]:
        return {"The log-normalizer of component {} is not finite.": ~jnp.isfinite(self._log_normalizers(params))}

    def holds(self, x: Array) -> Array:
        finite = super().holds(x)
        return finite & (jnp.isfinite(self._features(x)).all(1) | ~finite.all(1))[:, None]

    def row_cost(self, n_columns: int) -> int:
        return self._size(n_columns) + 2

    def embed(self, x: Array) -> Array:
        statistics = self._features(x)[:, 1:-1]
        return divide(statistics, statistics.std(0, keepdims=True))

    def rough(self, block: Block, n_components: int, key: Array) -> ExponentialFamilyParams:
        natural = self.from_moments(jnp.average(self._features(block.x)[:, 1:-1], 0, block.weights))
        return ExponentialFamilyParams(jnp.broadcast_to(natural, (n_components, len(natural))))

    def sample(self, params: ExponentialFamilyParams, key: Array, components: Array, covariates: Array | None) -> Array:
        if self.draw is None:
            raise ValueError("To sample from an ExponentialFamily, give it draw(key, natural).")
        return jax.vmap(self.draw)(jax.random.split(key, len(components)), params.natural[components])
