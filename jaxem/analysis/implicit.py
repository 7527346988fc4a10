"""Gradients of a converged fit, by the implicit function theorem."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import gmres

from jaxem.core.model import Model
from jaxem.core.numbers import epsilon
from jaxem.core.rules import Soft
from jaxem.data.intake import as_table
from jaxem.data.table import Table

KRYLOV_VECTORS = 40


def fixed_point(model: Model, params: Any, data: Any, *, weights: Any = None, labels: Any = None) -> Any:
    """The converged `params` again, but with the gradients of EM's fixed point in `data`, `weights` and `model`.

    A gradient costs some tens of passes and no memory for the fit's iterations. It is as exact as the fit is converged,
    and needs an optimum that is neither collapsed nor coincident.

    >>> model, params, x = example
    >>> def first_mean(x):
    ...     fitted = jaxem.fit(model, jax.lax.stop_gradient(x), init=params).params
    ...     return jaxem.fixed_point(model, fitted, x).components.mean[0, 0]
    >>> round(float(jax.grad(first_mean)(x).sum()), 2)  # Moving every row moves the mean as far.
    1.0
    """
    table = as_table(data, weights, labels, model.n_components)
    return _fixed_point(model, lax.stop_gradient(model.check_shapes(params, table.n_columns)), table)


@jax.jit
def _fixed_point(model: Model, params: Any, table: Table) -> Any:
    origin, rebuild = ravel_pytree(model.unconstrain(params, params))

    def residual(free: Array) -> Array:
        stepped = model.maximize(table.expect(model, model.constrain(rebuild(free), params), Soft()))
        return free - ravel_pytree(model.unconstrain(stepped, params))[0]

    def solve(linear: Callable[[Array], Array], target: Array) -> Array:
        return lax.custom_linear_solve(linear, target, _gmres, _gmres)

    return model.constrain(rebuild(lax.custom_root(residual, origin, lambda _, root: root, solve)), params)


def _gmres(linear: Callable[[Array], Array], target: Array) -> Array:
    options = {"restart": KRYLOV_VECTORS, "maxiter": 25, "solve_method": "incremental"}
    return gmres(linear, target, tol=epsilon() ** 0.7, **options)[0]
