"""Standard errors of fitted parameters."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxem.analysis.implicit import score
from jaxem.core import trees
from jaxem.core.checks import check_choice, check_count
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats
from jaxem.core.status import Status
from jaxem.data.dataset import Dataset
from jaxem.data.input import Input
from jaxem.data.intake import take_in
from jaxem.data.table import Table
from jaxem.families.gaussian import GaussianParams
from jaxem.fitting.course import Course
from jaxem.fitting.driver import Driver
from jaxem.fitting.fit import MAX_PASSES
from jaxem.fitting.preparation import prepare
from jaxem.fitting.problem import Problem, check_params, checked_data
from jaxem.fitting.recipe import finishing_algorithm, textbook_plan
from jaxem.kernels.products import contract_rows

MOST_COORDINATES = 5000
"""The information takes a pass for each, and their square in memory."""

FLAT = 1e-6
"""Below this eigenvalue of the information, scaled to a diagonal of 1, the data says nothing of a direction."""


def standard_errors(
    model: Model,
    params: Any,
    data: Any,
    key: Array | None = None,
    *,
    method: str = "information",
    replicates: int = 200,
    weights: Any = None,
    labels: Any = None,
    fixed: Any = None,
) -> Any:
    """The standard error of each entry of the converged `params`, in the same structure.

    Give it the `weights`, `labels` and `fixed` of the fit. Weights count rows. An entry that the data does not identify
    gets infinity from the information, and one that is fixed gets 0.

    Args:
        method: `"information"` inverts the observed information, in float64. `"bootstrap"` refits `replicates`
            resamples from `params`, and matches their components to those of `params`.

    >>> model, params, x = example
    >>> errors = jaxem.standard_errors(model, jaxem.fit(model, x, init=params).params, x)
    >>> print(f"{errors.components.mean[0, 0]:.1f}")
    0.1
    """
    check_choice("method", method, ("information", "bootstrap"))
    if trees.is_traced((model, params, data)):
        raise TypeError("standard_errors works on the host, so it cannot be used under jit, vmap or grad.")
    if method == "bootstrap":
        check_count("replicates", replicates, minimum=2)
        return _by_bootstrap(model, params, take_in(model, data, weights, labels), key, fixed, replicates)
    if model.hard or not model.has_likelihood:
        raise TypeError(
            f"This {type(model).__name__} has no likelihood, and so no information. Use method='bootstrap'."
        )
    with jax.enable_x64(True):
        errors = _by_information(model, params, take_in(model, data, weights, labels), fixed)
    return as_floats(errors)


def _as_shown(params: Any) -> Any:
    """With covariances in place of their factors."""

    def show(node: Any) -> Any:
        if isinstance(node, GaussianParams):
            return GaussianParams.tree_unflatten(False, (node.mean, node.covariance))
        return node

    return jax.tree.map(show, params, is_leaf=lambda node: isinstance(node, GaussianParams))


def _by_information(model: Model, params: Any, given: Input, fixed: Any) -> Any:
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
    return jax.device_get(ravel_pytree(_as_shown(params))[1](jnp.asarray(errors)))


@jax.jit
def _derivatives(model: Model, params: Any, data: Dataset) -> tuple[Array, Array]:
    """Of the objective's gradient and of the parameters, along each unconstrained coordinate."""
    origin, rebuild = ravel_pytree(model.unconstrain(params, params))

    def both(free: Array) -> tuple[Array, Array]:
        shown = _as_shown(model.constrain(rebuild(free), params))
        return ravel_pytree(score(model, rebuild(free), params, data))[0], ravel_pytree(shown)[0]

    return lax.map(lambda direction: jax.jvp(both, (origin,), (direction,))[1], jnp.eye(len(origin)))


def _by_bootstrap(model: Model, params: Any, given: Input, key: Array | None, fixed: Any, replicates: int) -> Any:
    problem, key, params = prepare(model, given, key, params, fixed=fixed)
    if model.sequential and given.n_rows < 8:
        raise ValueError("The bootstrap resamples whole sequences, and needs at least 8. Use method='information'.")
    together = int(np.clip(2**22 // problem.data.work(model), 1, min(replicates, 64)))
    keys = jax.random.split(key, (-(-replicates // together), together))
    fits, statuses = trees.take(
        jax.tree.map(lambda *parts: np.concatenate(parts), *(_replicate(problem, params, group) for group in keys)),
        slice(replicates),
    )
    sound = statuses < Status.COLLAPSED
    sound = sound if sound.any() else statuses == Status.COLLAPSED
    if sound.mean() < 0.5:
        raise FloatingPointError(
            f"Only {sound.sum()} of {replicates} refits were sound. Use fewer components, or a prior."
        )
    return as_floats(jax.tree.map(lambda leaf: leaf[sound].std(0, float, ddof=1), fits))


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, None, 0))
def _replicate(problem: Problem, params: Any, key: Array) -> tuple[Any, Array]:
    """A fit in which each row counts a Poisson number of times, which needs no copy of the data."""

    def resampled(table: Table, key: Array) -> Table:
        counts = jax.random.poisson(key, 1.0 if table.weights is None else table.weights, (table.n_rows,))
        return dataclasses.replace(table, weights=as_floats(counts))

    model, tables = problem.model, problem.data.tables
    data = Dataset(tuple(map(resampled, tables, jax.random.split(key, len(tables)))), problem.data.mesh)
    problem = problem._replace(data=data)
    course = Course(problem, textbook_plan(problem, finishing_algorithm(model), key, params, 1), key, Driver(), None)
    course.advance(MAX_PASSES)
    result = course.result(Status.MAX_PASSES)
    return _as_shown(_aligned(problem, result.params, params)), result.status_code


def _aligned(problem: Problem, params: Any, reference: Any) -> Any:
    """With the components in the order in which they share most rows with those of `reference`."""
    from optax.assignment import hungarian_algorithm

    model, points = problem.model, problem.glimpse
    clustering = model.clustering(points.n_columns)
    if clustering is None or model.fixed is not None or problem.data.labeled:
        return params
    theirs, ours = (clustering.posterior(model.to_clusters(each), points, None) for each in (reference, params))
    rows, columns = hungarian_algorithm(-contract_rows("nk,nj->kj", theirs * points.block().weights[:, None], ours))
    return model.take(params, columns[jnp.argsort(rows)])
