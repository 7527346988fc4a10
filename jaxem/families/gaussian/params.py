"""The parameters of Gaussian components."""

from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.core.numbers import float_type
from jaxem.kernels.products import contract


@jax.tree_util.register_pytree_with_keys_class
class GaussianParams:
    """Means of shape (components, columns), and covariances in the shape of their type.

    That is (components, columns, columns) if full, (columns, columns) if tied, (components, columns) if diagonal and
    (components,) if spherical.

    The leaves are `mean` and `spread`. Where `factored` is true, `spread` is the lower Cholesky factor, which keeps a
    thin covariance that float32 could not hold as a matrix. Otherwise it is the covariance itself.

    Examples:
        >>> jaxem.GaussianParams(mean=[[0.0, 0.0]], covariance=[[[4.0, 2.0], [2.0, 2.0]]]).covariance.tolist()
        [[[4.0, 2.0], [2.0, 2.0]]]
    """

    mean: Array
    spread: Array
    factored: bool

    def __init__(self, mean: Any, covariance: Any) -> None:
        is_mask = jnp.asarray(covariance).dtype == bool
        mean, covariance = jnp.asarray(mean, float_type()), jnp.asarray(covariance, float_type())
        # A matrix stays as given: with as many components as columns, only the family can tell tied from diagonal.
        factored = not is_mask and covariance.ndim > max(mean.ndim, 2) and covariance.shape[-1] == covariance.shape[-2]
        vars(self).update(mean=mean, spread=jnp.linalg.cholesky(covariance) if factored else covariance)
        vars(self).update(factored=factored)

    @property
    def covariance(self) -> Array:
        return contract("...ij,...kj->...ik", self.spread, self.spread) if self.factored else self.spread

    @classmethod
    def tree_unflatten(cls, factored: bool, leaves: tuple[Array, Array]) -> Self:
        params = object.__new__(cls)
        vars(params).update(mean=leaves[0], spread=leaves[1], factored=factored)
        return params

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Array]], bool]:
        return [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in ("mean", "spread")], self.factored

    def _replace(self, *, mean: Any = None, covariance: Any = None) -> Self:
        """A copy with other values, as of a `NamedTuple`."""
        mean = self.mean if mean is None else jnp.asarray(mean, float_type())
        if covariance is None:
            return self.tree_unflatten(self.factored, (mean, self.spread))
        return type(self)(mean, covariance)

    def __iter__(self) -> Iterator[Array]:
        return iter((self.mean, self.covariance))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("GaussianParams cannot be changed in place; use _replace.")

    def __repr__(self) -> str:
        name = "cholesky" if self.factored else "covariance"
        return f"GaussianParams(mean={self.mean!r}, {name}={self.spread!r})"


def as_shown(params: Any) -> Any:
    """Any pytree of parameters, with covariances in place of their factors."""

    def show(node: Any) -> Any:
        if isinstance(node, GaussianParams):
            return GaussianParams.tree_unflatten(False, (node.mean, node.covariance))
        return node

    return jax.tree.map(show, params, is_leaf=lambda node: isinstance(node, GaussianParams))
