"""Entropy, cross-entropy and KL divergence, and the parts of a log-likelihood.

Answers are in nats, or in bits with `unit="bits"`. Leading axes broadcast, and everything is differentiable.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxem.core import numbers, trees
from jaxem.core.checks import check_choice, check_count
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.fitting.inference import log_prob
from jaxem.fitting.simulation import sample
from jaxem.fitting.steps import e_step

UNITS = {"nats": 1.0, "bits": math.log(2)}


def entropy(p: Any, *, unit: str = "nats") -> Array:
    """Of the probabilities along the last axis.

    Examples:
        >>> round(float(entropy([1 / 2, 1 / 4, 1 / 8, 1 / 8], unit="bits")), 4)
        1.75
    """
    return cross_entropy(p, p, unit=unit)


def cross_entropy(p: Any, q: Any, *, unit: str = "nats") -> Array:
    """−Σ p log q along the last axis.

    Examples:
        >>> round(float(cross_entropy([1 / 2, 1 / 4, 1 / 8, 1 / 8], [1 / 8, 1 / 8, 1 / 4, 1 / 2], unit="bits")), 4)
        2.625
    """
    p, q = _distributions(p, q)
    return _in(unit, -numbers.weighted(p, numbers.log(q)).sum(-1))


def kl_divergence(p: Any, q: Any, *, unit: str = "nats") -> Array:
    """Σ p log(p / q) along the last axis."""
    p, q = _distributions(p, q)
    return _in(unit, numbers.weighted(p, numbers.log(jnp.where(p > 0, p, 1)) - numbers.log(q)).sum(-1))


def bernoulli_entropy(p: Any, *, unit: str = "nats") -> Array:
    """Of each probability of a 1."""
    return entropy(_coin(p), unit=unit)


def bernoulli_cross_entropy(p: Any, q: Any, *, unit: str = "nats") -> Array:
    return cross_entropy(_coin(p), _coin(q), unit=unit)


def bernoulli_kl_divergence(p: Any, q: Any, *, unit: str = "nats") -> Array:
    return kl_divergence(_coin(p), _coin(q), unit=unit)


def normal_entropy(covariance: Any, *, unit: str = "nats") -> Array:
    """Of a normal distribution with a covariance of shape (..., columns, columns), or a variance that is one number."""
    factor = _factor(covariance)
    return _in(unit, _log_volume(factor) + factor.shape[-1] * math.log(2 * math.pi * math.e) / 2)


def normal_cross_entropy(p: tuple[Any, Any], q: tuple[Any, Any], *, unit: str = "nats") -> Array:
    """Between normal distributions, each given as (mean, covariance)."""
    return normal_entropy(tuple(p)[1], unit=unit) + normal_kl_divergence(p, q, unit=unit)


def normal_kl_divergence(p: tuple[Any, Any], q: tuple[Any, Any], *, unit: str = "nats") -> Array:
    """KL(p ‖ q) for normal distributions, each given as (mean, covariance).

    Examples:
        >>> float(normal_kl_divergence((0.0, 1.0), (2.0, 1.0)))
        2.0
    """
    (mean_p, covariance_p), (mean_q, covariance_q) = p, q
    factor_p, factor_q = _factor(covariance_p), _factor(covariance_q)
    offset = jnp.atleast_1d(_floats(mean_p) - _floats(mean_q))
    if not offset.shape[-1] == factor_p.shape[-1] == factor_q.shape[-1]:
        sizes = f"{offset.shape[-1]}, {factor_p.shape[-1]} and {factor_q.shape[-1]}"
        raise ValueError(f"The means and the two covariances must agree in their columns, but have {sizes}.")
    squares = sum(jnp.square(jnp.linalg.solve(factor_q, each)).sum((-2, -1)) for each in (factor_p, offset[..., None]))
    return _in(unit, (squares - offset.shape[-1]) / 2 + _log_volume(factor_q) - _log_volume(factor_p))


class Estimate(NamedTuple):
    value: Array
    standard_error: Array


def sampled_entropy(p: tuple[Model, Any], key: Array, n: int = 100_000, *, unit: str = "nats") -> Estimate:
    """Of a fitted model, given as (model, params), from `n` of its samples."""
    return sampled_cross_entropy(p, p, key, n, unit=unit)


def sampled_cross_entropy(
    p: tuple[Model, Any], q: tuple[Model, Any], key: Array, n: int = 100_000, *, unit: str = "nats"
) -> Estimate:
    """Between fitted models, each given as (model, params), from `n` samples of `p`."""
    return _mean(unit, -log_prob(*q, _draw(p, key, n)))


def sampled_kl_divergence(
    p: tuple[Model, Any], q: tuple[Model, Any], key: Array, n: int = 100_000, *, unit: str = "nats"
) -> Estimate:
    """KL(p ‖ q) for fitted models, each given as (model, params), from `n` samples of `p`.

    Examples:
        >>> model, params, _ = example
        >>> float(sampled_kl_divergence((model, params), (model, params), jax.random.key(0), 200).value)
        0.0
    """
    x = _draw(p, key, n)
    return _mean(unit, log_prob(*p, x) - log_prob(*q, x))


class Decomposition(NamedTuple):
    """log_likelihood = expected_log_joint + entropy + kl_gap, as totals over rows. The first two terms are the ELBO."""

    log_likelihood: Array
    expected_log_joint: Array
    entropy: Array
    kl_gap: Array


def decompose(
    model: Model, params: Any, q: Expectation, data: Any, *, weights: Any = None, unit: str = "nats"
) -> Decomposition:
    """Split the log-likelihood of `data` at `params`, for a `q` of the same rows.

    `q` comes from `expectation`, or from `e_step` under the `Soft` or `Hard` rule. Other rules' bounds are not ELBOs.

    Examples:
        >>> model, params, x = example
        >>> q = jaxem.expectation(model, x, jax.numpy.full((200, 2), 0.5))
        >>> round(float(decompose(model, params, q, x, unit="bits").entropy))
        200
    """
    exact = e_step(model, params, data, weights=weights)
    expected = model.expected_log_joint(exact.params, q)
    spread = q.bound - model.expected_log_joint(q.params, q)
    return Decomposition(
        *(_in(unit, part) for part in (exact.bound, expected, spread, exact.bound - expected - spread))
    )


def _in(unit: str, nats: ArrayLike) -> Array:
    check_choice("unit", unit, UNITS)
    return jnp.asarray(nats) / UNITS[unit]


def _floats(values: Any) -> Array:
    return jnp.asarray(values, numbers.float_type())


def _distributions(p: Any, q: Any) -> list[Array]:
    pair = [_floats(p), _floats(q)]
    if not pair[0].ndim or pair[0].shape[-1:] != pair[1].shape[-1:]:
        raise ValueError(
            f"Distributions lie along the last axis, but the shapes are {pair[0].shape} and {pair[1].shape}."
        )
    for each in pair:
        if not trees.is_traced(each) and not (np.all(each >= 0) and np.allclose(each.sum(-1), 1, atol=1e-3)):
            raise ValueError("Probabilities must lie between 0 and 1, and sum to 1 along the last axis.")
    return jnp.broadcast_arrays(*pair)


def _coin(p: Any) -> Array:
    return jnp.stack([1 - _floats(p), _floats(p)], axis=-1)


def _factor(covariance: Any) -> Array:
    matrix = _floats(covariance)
    if matrix.ndim == 1 or matrix.shape[-1:] != matrix.shape[-2:-1]:
        raise ValueError(f"A covariance must be one variance or square matrices, not of shape {matrix.shape}.")
    factor = jnp.linalg.cholesky(jnp.atleast_2d(matrix))
    if not trees.is_traced(factor) and not np.isfinite(factor).all():
        raise ValueError("A covariance is not positive definite.")
    return factor


def _log_volume(factor: Array) -> Array:
    return jnp.log(jnp.diagonal(factor, axis1=-2, axis2=-1)).sum(-1)


def _draw(p: tuple[Model, Any], key: Array, n: int) -> Array:
    check_count("n", n, minimum=2)
    return sample(*p, key, n)[0]


def _mean(unit: str, values: Array) -> Estimate:
    return Estimate(_in(unit, values.mean()), _in(unit, values.std(ddof=1) / math.sqrt(len(values))))
