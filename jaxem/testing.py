"""Checks of a family or a model of your own against what the algorithms assume of it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxem.core import trees
from jaxem.core.expectation import restate
from jaxem.core.model import Model
from jaxem.core.rules import Sampled, Soft
from jaxem.data.intake import take_in
from jaxem.families.family import Family
from jaxem.fitting.fit import init_params
from jaxem.fitting.inference import log_prob
from jaxem.fitting.simulation import sample
from jaxem.fitting.steps import e_step, elbo, m_step
from jaxem.models.mixture import Mixture

__all__ = ["check_family", "check_model"]


def check_family(family: Family, data: Any, *, n_components: int = 2, can_sample: bool = False) -> None:
    """`check_model` on a mixture of `family`."""
    check_model(Mixture(family, n_components), data, can_sample=can_sample)


def check_model(model: Model, data: Any, params: Any = None, *, can_sample: bool = False) -> None:
    """Raise an `AssertionError` that names the first broken part of the contract. It computes in float64.

    `data` is a few hundred typical rows, and `params` any that are not at an optimum or a boundary. With `can_sample`,
    the model's own draws must agree with its density, which also shows that the density is normalized.

    >>> import jaxem.testing
    >>> model, params, x = example
    >>> jaxem.testing.check_model(model, x, params)
    """
    with jax.enable_x64(True):
        params = init_params(model, data) if params is None else model.canonical(model.check_shapes(params, None))
        options: dict[str, Any] = {"rule": Soft() if model.has_bound else Sampled(4), "key": jax.random.key(0)}
        q, size = e_step(model, params, data, **options), take_in(model, data).n_rows
        near = model.perturbed(params, jax.random.key(1), 0.01)
        unit = float(q.weight * model.nat(q))

        def bound(params: Any) -> Array:
            return elbo(model, params, q, data, **options)

        _expect(bool(trees.all_finite(q)), "The E step is not finite.")
        back = model.constrain(model.unconstrain(near, params), params)
        _expect(_close(back, near, 1e-9), "constrain does not undo unconstrain.")
        shares = np.random.default_rng(0).uniform(size=size)
        first, second = (e_step(model, params, data, weights=each, **options) for each in (shares, 1 - shares))
        _expect(_close(first.plus(second)[:3], q[:3], 1e-9 * unit), "Expectations do not add up over weighted rows.")
        if model.has_likelihood:
            _check_likelihood(model, params, near, data, bound, unit)
        if model.has_statistics:
            moved = elbo(model, params, restate(model, q, near))
            _expect(_close(moved, bound(params), 1e-9 * unit), "restate changes the ELBO.")
        if model.closed_form:
            best = m_step(model, q)
            _expect(bool(bound(best) >= bound(params) - 1e-9 * unit), "The M step lowers the ELBO.")
            _expect(_close(_slope(model, bound, best), 0, 1e-5 * unit), "The M step leaves the ELBO with a gradient.")
        if can_sample:
            _check_draws(model, params, data)


def _check_likelihood(
    model: Model, params: Any, near: Any, data: Any, bound: Callable[[Any], Array], unit: float
) -> None:
    def objective(params: Any) -> Array:
        return log_prob(model, params, data).sum() + model.log_prior(params)

    _expect(_close(bound(params), objective(params), 1e-9 * unit), "The E step's bound is not the sum of log_prob.")
    direction = model.unconstrain(near, params)
    ahead, behind = (objective(model.constrain(trees.scale(direction, step), params)) for step in (1e-3, -1e-3))
    rise = _slope(model, bound, params) @ ravel_pytree(direction)[0]
    message = "The ELBO and the likelihood differ in their gradients, so q is not the posterior."
    _expect(_close(rise, (ahead - behind) / 2e-3, 1e-7 * unit), message)
    _expect(bool(bound(near) <= objective(near) + 1e-9 * unit), "The ELBO exceeds the likelihood.")


def _check_draws(model: Model, params: Any, data: Any) -> None:
    """Under the model's own draws, the gradient of its log-density has a mean of 0."""
    key = jax.random.key(2)
    if model.support().n_responses:
        drawn = data[0], sample(model, params, key, data[0])[0]
    else:
        drawn = sample(model, params, key, [8] * 1000 if model.sequential else 8000)[0]
    origin, rebuild = ravel_pytree(model.unconstrain(params, params))
    scores = jax.jacfwd(lambda free: log_prob(model, model.constrain(rebuild(free), params), drawn))(origin)
    allowed = 5 * scores.std(0) / len(scores) ** 0.5 + 10 / len(scores)
    message = "The model's draws disagree with its density, or the density is not normalized."
    _expect(bool((jnp.abs(scores.mean(0)) <= allowed).all()), message)


def _slope(model: Model, function: Callable[[Any], Array], params: Any) -> Array:
    free = model.unconstrain(params, params)
    return ravel_pytree(jax.grad(lambda free: function(model.constrain(free, params)))(free))[0]


def _close(a: Any, b: Any, tolerance: float) -> bool:
    return np.allclose(ravel_pytree(a)[0], ravel_pytree(b)[0], rtol=1e-8, atol=tolerance)


def _expect(holds: bool, message: str) -> None:
    if not holds:
        raise AssertionError(message)
