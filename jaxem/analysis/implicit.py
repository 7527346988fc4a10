"""Gradients of a converged fit, by the implicit function theorem."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import gmres

from jaxem.core.expectation import elbo
from jaxem.core.model import Model
from jaxem.core.numbers import epsilon
from jaxem.core.rules import Soft
from jaxem.data.dataset import Dataset, place
from jaxem.data.intake import take_in

KRYLOV_VECTORS = 40


def fixed_point(
    model: Model, params: Any, data: Any, *, weights: Any = None, labels: Any = None, fixed: Any = None
) -> Any:
    """The converged `params` again, but with the gradients of EM's fixed point in `data`, `weights` and `model`.

    A gradient costs some tens of passes and no memory for the fit's iterations. It is as exact as the fit is converged,
    and needs an optimum that is neither collapsed nor coincident.

    Examples:
        >>> model, params, x = example
        >>> def first_mean(x):
        ...     fitted = jaxem.fit(model, jax.lax.stop_gradient(x), init=params).params
        ...     return jaxem.fixed_point(model, fitted, x).components.mean[0, 0]
        >>> round(float(jax.grad(first_mean)(x).sum()), 2)  # Moving every row moves the mean as far.
        1.0
    """
    rows, params = place(model, take_in(model, data, weights, labels)), lax.stop_gradient(params)
    params = model.check_shapes(params, rows.n_columns)
    return _fixed_point(model.holding(params, fixed), params, rows)


def score(model: Model, free: Any, reference: Any, data: Dataset) -> Any:
    """The objective's gradient in unconstrained coordinates. By Fisher's identity, it is the ELBO's."""
    q = data.expect(model, model.constrain(free, reference), Soft())
    return jax.grad(lambda free: elbo(model, model.constrain(free, reference), q))(free)


@jax.jit
def _fixed_point(model: Model, params: Any, data: Dataset) -> Any:
    origin, rebuild = ravel_pytree(model.unconstrain(params, params))

    def residual(free: Array) -> Array:
        if not model.closed_form:
            # The small ridge pins the coordinates that change nothing.
            return epsilon() * free - ravel_pytree(score(model, rebuild(free), params, data))[0] / data.weight()
        stepped = model.maximize(data.expect(model, model.constrain(rebuild(free), params), Soft()))
        return free - ravel_pytree(model.unconstrain(stepped, params))[0]

    def solve(linear: Callable[[Array], Array], target: Array) -> Array:
        return lax.custom_linear_solve(linear, target, _gmres, _gmres)

    return model.constrain(rebuild(lax.custom_root(residual, origin, lambda _, root: root, solve)), params)


def _gmres(linear: Callable[[Array], Array], target: Array) -> Array:
    options = {"restart": KRYLOV_VECTORS, "maxiter": 25, "solve_method": "incremental"}
    return gmres(linear, target, tol=epsilon() ** 0.7, **options)[0]
