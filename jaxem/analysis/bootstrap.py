"""Standard errors from refits to resampled rows."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core import trees
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats
from jaxem.core.status import Status
from jaxem.data.dataset import Dataset
from jaxem.data.input import Input
from jaxem.data.table import Table
from jaxem.families.gaussian.params import as_shown
from jaxem.fitting.course import Course
from jaxem.fitting.driver import Driver
from jaxem.fitting.fit import MAX_PASSES
from jaxem.fitting.preparation import prepare
from jaxem.fitting.problem import Problem
from jaxem.fitting.recipe import finishing_algorithm, textbook_plan
from jaxem.kernels.products import contract_rows


def by_bootstrap(model: Model, params: Any, given: Input, key: Array | None, fixed: Any, replicates: int) -> Any:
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
    return as_shown(_aligned(problem, result.params, params)), result.status_code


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
