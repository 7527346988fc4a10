"""Conjugate priors, for MAP estimates. All components share one, and log-densities leave out their constants."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core.checks import check_leaf
from jaxem.core.numbers import float_type
from jaxem.core.trees import pytree

NO_MODE = "at least 1 (below that, the density has no maximum)"


@pytree
class DirichletPrior:
    """On probabilities: `concentration` − 1 is added to each count. It is one number, or one for each outcome.

    Examples:
        >>> family = jaxem.Categorical(4, prior=jaxem.DirichletPrior(2.0))
        >>> model = jaxem.Mixture(family, 3, prior=jaxem.DirichletPrior(5.0))
    """

    concentration: Any

    def __post_init__(self) -> None:
        check_leaf(self, "concentration", lambda value: value >= 1, NO_MODE)


@pytree
class BetaPrior:
    """On the probability of a 1: `a` − 1 ones and `b` − 1 zeros are added to each column.

    Examples:
        >>> family = jaxem.Bernoulli(prior=jaxem.BetaPrior(2.0, 2.0))
    """

    a: Any
    b: Any

    def __post_init__(self) -> None:
        for name in ("a", "b"):
            check_leaf(self, name, lambda value: value >= 1, NO_MODE)


@pytree
class GammaPrior:
    """On a rate, with a density in proportion to r ** (`shape` − 1) × exp(−`rate` × r).

    Examples:
        >>> family = jaxem.Poisson(prior=jaxem.GammaPrior(shape=2.0, rate=1.0))
    """

    shape: Any
    rate: Any

    def __post_init__(self) -> None:
        check_leaf(self, "shape", lambda value: value >= 1, NO_MODE)
        check_leaf(self, "rate", lambda value: value > 0, "above 0")


@pytree
class NormalPrior:
    """A normal-inverse-Wishart prior, given as imaginary rows.

    The mean is pulled toward `mean` as by `mean_weight` rows, and the covariance toward `covariance` as by
    `covariance_weight` rows. For a full covariance in D columns, that is an inverse Wishart with `covariance_weight`
    − D − 2 degrees of freedom and the scale `covariance_weight` × `covariance`.

    `mean` and `covariance` are one number or one for each column. For full and tied Gaussians, `covariance` may be a
    matrix. In a regression, `mean` is that of the coefficients.

    Examples:
        >>> family = jaxem.Gaussian(prior=jaxem.NormalPrior(covariance=1.0, covariance_weight=5.0))
    """

    mean: Any = 0.0
    mean_weight: Any = 0.0
    covariance: Any = 1.0
    covariance_weight: Any = 0.0

    def __post_init__(self) -> None:
        check_leaf(self, "mean", np.isfinite, "finite")
        check_leaf(self, "covariance", _positive_definite, "positive, or a positive definite matrix")
        for name in ("mean_weight", "covariance_weight"):
            check_leaf(self, name, lambda value: value >= 0 and not value.ndim, "one number, at least 0")


def spread_over(value: Any, shape: tuple[int, ...]) -> Array:
    """A number of a prior, in the shape of the parameters that it is for."""
    if np.shape(value) != shape[len(shape) - np.ndim(value) :]:
        raise ValueError(f"The prior has numbers of shape {np.shape(value)}, for parameters of shape {shape}.")
    return jnp.broadcast_to(jnp.asarray(value, float_type()), shape)


def pseudocounts(prior: DirichletPrior | None, probabilities: Array) -> Array:
    return spread_over(1 if prior is None else prior.concentration, probabilities.shape) - 1


def pseudoevents(prior: GammaPrior | None, rates: Array) -> tuple[Any, Any]:
    """The prior, as so many events in so much exposure."""
    if prior is None:
        return 0.0, 0.0
    return spread_over(prior.shape, rates.shape) - 1, spread_over(prior.rate, rates.shape)


def _positive_definite(values: np.ndarray) -> Any:
    if values.ndim < 2:
        return values > 0
    return values.shape == values.T.shape and np.allclose(values, values.T) and np.linalg.eigvalsh(values).min() > 0
