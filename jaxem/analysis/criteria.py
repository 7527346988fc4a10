"""Information criteria. Lower is better, and the sample size is the total weight of the rows."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxem.core.model import Model
from jaxem.core.rules import Hard, Rule, Soft
from jaxem.fitting.problem import check_params, checked_table
from jaxem.fitting.steps import e_step


def n_parameters(model: Model, params: Any) -> int:
    """The number of free parameters.

    >>> model, params, _ = example
    >>> jaxem.n_parameters(model, params)
    11
    """
    return model.n_parameters(model.check_shapes(params, None))


def aic(model: Model, params: Any, data: Any, *, weights: Any = None) -> Array:
    """Akaike's criterion: −2 × log-likelihood + 2 × parameters."""
    return _deviance(model, params, data, weights, Soft())[0] + 2 * n_parameters(model, params)


def bic(model: Model, params: Any, data: Any, *, weights: Any = None) -> Array:
    """Schwarz's criterion: −2 × log-likelihood + log(rows) × parameters.

    >>> model, params, x = example
    >>> bool(jaxem.aic(model, params, x) < jaxem.bic(model, params, x) < jaxem.icl(model, params, x))
    True
    """
    deviance, size = _deviance(model, params, data, weights, Soft())
    return deviance + jnp.log(size) * n_parameters(model, params)


def icl(model: Model, params: Any, data: Any, *, weights: Any = None) -> Array:
    """BIC with each row given to its best component, which charges for overlap (Biernacki et al., 2000)."""
    deviance, size = _deviance(model, params, data, weights, Hard())
    return deviance + jnp.log(size) * n_parameters(model, params)


def _deviance(model: Model, params: Any, data: Any, weights: Any, rule: Rule) -> tuple[Array, Array]:
    table = checked_table(model, data, weights)
    q = e_step(model, check_params(model, params, table.n_columns)[0], table.x, weights=table.weights, rule=rule)
    return -2 * q.bound, q.weight
