"""A distribution over one row's latent variable, as a rule of quadrature."""

import itertools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core.numbers import as_floats, float_type
from jaxem.kernels import cholesky
from jaxem.kernels.products import contract


class Nodes(NamedTuple):
    """One row's q, as latent values whose weighted mean stands for an expectation."""

    z: Any
    """Stacked along a leading axis."""
    weights: Array
    entropy: Array

    @classmethod
    def normal(cls, mean: Any, covariance: Any, points: int | None = None) -> "Nodes":
        """A normal q over a number or a vector.

        Its 2 nodes for each dimension are exact for a log joint that is at most cubic in z. With `points`, they are a
        Gauss–Hermite grid of so many along each dimension.

        Examples:
            >>> nodes = jaxem.Nodes.normal(1.0, 4.0)
            >>> nodes.z.tolist(), nodes.weights.tolist()
            ([3.0, -1.0], [0.5, 0.5])
        """
        mean, size = jnp.asarray(mean, float_type()), np.size(mean)
        if points is None:
            standard, weights = size**0.5 * np.r_[np.eye(size), -np.eye(size)], np.ones(2 * size)
        else:
            axis, masses = np.polynomial.hermite_e.hermegauss(points)
            grid = np.array(list(itertools.product(range(points), repeat=size)))
            standard, weights = axis[grid], masses[grid].prod(1)
        root = cholesky.floored_cholesky(as_floats(jnp.reshape(covariance, (1, size, size))), jnp.zeros((1, size)))[0]
        z = mean.reshape(1, size) + contract("mj,ij->mi", as_floats(standard), root)
        entropy = jnp.log(jnp.diagonal(root)).sum() + size * math.log(2 * math.pi * math.e) / 2
        return cls(z.reshape(-1, *mean.shape), as_floats(weights / weights.sum()), entropy)
