"""Information criteria. Lower is better, and the sample size is the total weight of the rows."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxem.core.model import Model
from jaxem.core.rules import Hard, Rule, Soft
from jaxem.core.trees import is_traced
from jaxem.data.feed import Feed, receive
from jaxem.fitting.problem import check_params, checked_data
from jaxem.fitting.steps import expect


def n_parameters(model: Model, params: Any) -> int:
    """The number of free parameters.

    Examples:
        >>> model, params, _ = example
        >>> jaxem.n_parameters(model, params)
        11
    """
    count = model.n_parameters(model.check_shapes(params, None))
    return count if is_traced(count) else int(count)


def aic(model: Model, params: Any, data: Any, *, weights: Any = None) -> Array:
    """Akaike's criterion: −2 × log-likelihood + 2 × parameters."""
    return deviance(model, params, data, weights)[0] + 2 * n_parameters(model, params)


def bic(model: Model, params: Any, data: Any, *, weights: Any = None) -> Array:
    """Schwarz's criterion: −2 × log-likelihood + log(rows) × parameters.

    Examples:
        >>> model, params, x = example
        >>> bool(jaxem.aic(model, params, x) < jaxem.bic(model, params, x) < jaxem.icl(model, params, x))
        True
    """
    misfit, size = deviance(model, params, data, weights)
    return misfit + jnp.log(size) * n_parameters(model, params)


def icl(model: Model, params: Any, data: Any, *, weights: Any = None) -> Array:
    """BIC with each row given to its best component, which charges for overlap (Biernacki et al., 2000)."""
    misfit, size = deviance(model, params, data, weights, Hard())
    return misfit + jnp.log(size) * n_parameters(model, params)


def deviance(model: Model, params: Any, data: Any, weights: Any, rule: Rule = Soft()) -> tuple[Array, Array]:
    """−2 × the bound under `rule`, and the sample size."""
    if not model.has_likelihood:
        raise TypeError(f"This {type(model).__name__} has no likelihood for an information criterion to penalize.")
    source = receive(model, data, weights)
    rows = source if isinstance(source, Feed) else checked_data(model, source)
    q = expect(model, check_params(model, params, None)[0], rows, rule)
    return -2 * q.bound, q.weight
