"""Checks of a family or a model of your own against what the algorithms assume of it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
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

    Examples:
        >>> import jaxem.testing
        >>> model, params, x = example
        >>> jaxem.testing.check_model(model, x, params)
    """
    with jax.enable_x64(True):
        params = init_params(model, data) if params is None else model.canonical(model.check_shapes(params, None))
        options: dict[str, Any] = {"rule": Soft() if model.has_bound else Sampled(4), "key": jax.random.key(0)}
        q, size = e_step(model, params, data, **options), take_in(model, data).n_rows
        near, back, direction = _nearby(model, params)
        unit = float(q.weight * model.nat(q))

        @jax.jit
        def bound(params: Any) -> Array:
            return elbo(model, params, q, data, **options)

        _expect(bool(np.isfinite(_flat(q)).all()), "The E step is not finite.")
        _expect(_close(back, near, 1e-9), "constrain does not undo unconstrain.")
        shares = np.random.default_rng(0).uniform(size=size)
        first, second = (e_step(model, params, data, weights=each, **options) for each in (shares, 1 - shares))
        _expect(
            _close(_flat(first[:3]) + _flat(second[:3]), q[:3], 1e-9 * unit),
            "Expectations do not add up over weighted rows.",
        )
        if model.has_likelihood:
            _check_likelihood(model, params, direction, data, bound, unit)
        if model.has_statistics:
            moved = jax.jit(lambda: elbo(model, params, restate(model, q, near)))()
            _expect(_close(moved, bound(params), 1e-9 * unit), "restate changes the ELBO.")
        if model.closed_form:
            best = m_step(model, q)
            _expect(bool(bound(best) >= bound(params) - 1e-9 * unit), "The M step lowers the ELBO.")
            _expect(_close(_slope(model, bound, best), 0, 1e-5 * unit), "The M step leaves the ELBO with a gradient.")
        if can_sample:
            _check_draws(model, params, data)


def _check_likelihood(
    model: Model, params: Any, direction: Any, data: Any, bound: Callable[[Any], Array], unit: float
) -> None:
    @jax.jit
    def along(length: float) -> tuple[Any, Array]:
        there = model.constrain(trees.scale(direction, length), params)
        return there, log_prob(model, there, data).sum() + model.log_prior(there)

    (here, objective), (near, nearby), (_, ahead), (_, behind) = map(along, (0.0, 1.0, 0.01, -0.01))
    _expect(_close(bound(here), objective, 1e-9 * unit), "The E step's bound is not the sum of log_prob.")
    rise = _flat(_slope(model, bound, params)) @ _flat(direction)
    message = "The ELBO and the likelihood differ in their gradients, so q is not the posterior."
    _expect(_close(rise, (ahead - behind) / 0.02, 1e-7 * unit), message)
    _expect(bool(bound(near) <= nearby + 1e-9 * unit), "The ELBO exceeds the likelihood.")


def _check_draws(model: Model, params: Any, data: Any) -> None:
    """Under the model's own draws, the gradient of its log-density has a mean of 0."""
    key = jax.random.key(2)
    if model.support().n_responses:
        drawn = data[0], sample(model, params, key, data[0])[0]
    else:
        drawn = sample(model, params, key, [8] * 1000 if model.sequential else 8000)[0]
    origin, rebuild = ravel_pytree(model.unconstrain(params, params))
    scores = np.asarray(
        jax.jit(jax.jacfwd(lambda free: log_prob(model, model.constrain(rebuild(free), params), drawn)))(origin)
    )
    allowed = 5 * scores.std(0) / len(scores) ** 0.5 + 10 / len(scores)
    message = "The model's draws disagree with its density, or the density is not normalized."
    _expect(bool((np.abs(scores.mean(0)) <= allowed).all()), message)


@jax.jit
def _nearby(model: Model, params: Any) -> tuple[Any, Any, Any]:
    """Other parameters, the same by way of their coordinates, and those coordinates."""
    near = model.perturbed(params, jax.random.key(1), 0.01)
    free = model.unconstrain(near, params)
    return near, model.constrain(free, params), free


@functools.partial(jax.jit, static_argnames="function")
def _slope(model: Model, function: Callable[[Any], Array], params: Any) -> Any:
    return jax.grad(lambda free: function(model.constrain(free, params)))(model.unconstrain(params, params))


def _flat(tree: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.device_get(jax.tree.leaves(tree))])


def _close(a: Any, b: Any, tolerance: float) -> bool:
    return np.allclose(_flat(a), _flat(b), rtol=1e-8, atol=tolerance)


def _expect(holds: bool, message: str) -> None:
    if not holds:
        raise AssertionError(message)
