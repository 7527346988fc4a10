"""Standard errors from the observed information."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxem.analysis.implicit import score
from jaxem.core.model import Model
from jaxem.data.dataset import Dataset
from jaxem.data.input import Input
from jaxem.families.gaussian.params import as_shown
from jaxem.fitting.problem import check_params, checked_data

MOST_COORDINATES = 5000
"""The information takes a pass for each, and their square in memory."""

SIDE_BY_SIDE = 8
"""So many of those passes share their E step."""

FLAT = 1e-6
"""Below this eigenvalue of the information, scaled to a diagonal of 1, the data says nothing of a direction."""


def by_information(model: Model, params: Any, given: Input, fixed: Any) -> Any:
    params = check_params(model, params, given.n_columns)[0]
    model = model.holding(params, fixed)
    size = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(model.unconstrain, params, params)))
    if size > MOST_COORDINATES:
        raise ValueError(
            f"The information of {size:,} parameters is too large; the limit is {MOST_COORDINATES:,}. "
            "Use method='bootstrap'."
        )
    curvature, jacobian = jax.device_get(_derivatives(model, params, checked_data(model, given)))
    scale = np.sqrt(np.abs(np.diagonal(curvature)))
    scale = np.maximum(scale, 1e-6 * np.median(scale[scale > 0])) if scale.any() else scale + 1
    values, vectors = np.linalg.eigh(-(curvature + curvature.T) / 2 / np.outer(scale, scale))
    if not values[0] > -0.05:
        raise ValueError("These parameters are not at a maximum, so they have no standard errors. Fit to convergence.")
    effects, flat = np.square((jacobian.T / scale) @ vectors), values < FLAT
    errors = np.sqrt(effects[:, ~flat] @ (1 / values[~flat]))
    errors[effects[:, flat].sum(1) > 1e-4 * effects.sum(1)] = np.inf
    return jax.device_get(ravel_pytree(as_shown(params))[1](jnp.asarray(errors)))


@jax.jit
def _derivatives(model: Model, params: Any, data: Dataset) -> tuple[Array, Array]:
    """Of the objective's gradient and of the parameters, along each unconstrained coordinate."""
    origin, rebuild = ravel_pytree(model.unconstrain(params, params))

    def both(free: Array) -> tuple[Array, Array]:
        shown = as_shown(model.constrain(rebuild(free), params))
        return ravel_pytree(score(model, rebuild(free), params, data))[0], ravel_pytree(shown)[0]

    return lax.map(
        lambda direction: jax.jvp(both, (origin,), (direction,))[1],
        jnp.eye(len(origin)),
        batch_size=SIDE_BY_SIDE,
    )
