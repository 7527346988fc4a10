"""Whether a search's sample stood for all the rows, and a better one where it did not."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxem.core.model import Model
from jaxem.data import sharding
from jaxem.data.dataset import Dataset
from jaxem.data.sampling import as_points, draw_sample
from jaxem.data.table import Table
from jaxem.fitting.problem import Problem, larger_size
from jaxem.fitting.programs import program
from jaxem.fitting.search import Search


def second_thoughts(problem: Problem, found: Search) -> tuple[Array, Array]:
    """Whether to search again, and the log-density of nearly the worst point. A rare cluster's rows fall below it."""
    return sharding.gather(_second_thoughts(problem, found), problem.data.mesh)


def resampled(problem: Problem, params: Any, worst: Array) -> Problem:
    """With a larger sample, which is sure to hold the rows that fit worse than `worst`."""
    sample, points = sharding.gather(_larger_sample(problem, params, worst), problem.data.mesh)
    return problem._replace(sample=sample, points=points)


@program()
def _second_thoughts(problem: Problem, found: Search) -> tuple[Array, Array]:
    model, size = problem.model, problem.sample.size
    few = min(problem.data.n_columns + 2, 32)  # So few rows of a cluster cannot hold a component.
    lowest = [-model.log_prob(found.leading, table.aside()) for table in problem.sample.tables]
    worst = -lax.top_k(jnp.concatenate(lowest), few)[0][-1]

    def shortfall(table: Table, model: Model, params: Any, worst: Array) -> Array:
        deficits = jnp.maximum(worst - model.log_prob(params, table), 0)
        return deficits.sum() if table.weights is None else jnp.sum(deficits * table.weights)

    total = problem.data.changed(labels=None).total(shortfall, model, found.leading, worst)
    # By chance a share few / size of the rows falls short, each by about a nat, or by more in many columns.
    chance = few / size * max(1, problem.data.n_columns**0.5 / 4)
    return found.unresolved | (total > (1e-3 + 4 * chance) * found.unit), worst


@program()
def _larger_sample(problem: Problem, params: Any, worst: Array) -> tuple[Dataset, Table]:
    def wanted(table: Table, model: Model, params: Any, worst: Array) -> Array:
        return model.log_prob(params, dataclasses.replace(table, labels=None)) < worst

    size = larger_size(problem.model, problem.data.n_columns)
    sample = draw_sample(problem.data, size, wanted, problem.model, params, worst)
    return sample, as_points(sample, size)
