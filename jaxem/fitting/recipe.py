"""Where a fit starts, and which algorithms take it from there."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.algorithms.named import hard_em, squarem, stepwise_em
from jaxem.algorithms.schedules import PowerDecay
from jaxem.core import trees
from jaxem.core.algorithm import Algorithm
from jaxem.core.status import Status
from jaxem.fitting import seeding
from jaxem.fitting.driver import Driver
from jaxem.fitting.problem import Problem
from jaxem.fitting.search import Effort, search
from jaxem.kernels import device

CHEAP_PASS = 2**18
"""Rows × `row_cost` up to which a pass is nearly free."""


class Plan(NamedTuple):
    starts: Any
    """Stacked parameters."""
    algorithm: Algorithm
    opening: Algorithm | None = None
    """Makes the first pass, in place of `algorithm`."""


def textbook_plan(problem: Problem, algorithm: Algorithm, key: Array, init: Any, restarts: int | None) -> Plan:
    if init is None or isinstance(init, str):
        return Plan(seeding.seed(problem.model, problem.sample, key, init or "kmeans", restarts or 1), algorithm)
    return Plan(_copies(init, restarts or 1), algorithm)


def default_plan(problem: Problem, key: Array, init: Any, restarts: int | None, driver: Driver) -> Plan:
    """Search on a sample, open with a stepwise pass where the data is much larger, and finish with acceleration."""
    model, sample = problem.model, problem.sample
    finish = hard_em() if model.hard else squarem()
    work = sample.n_rows * model.row_cost(sample.n_columns)
    n_starts = restarts or (8 if work <= CHEAP_PASS else 4 if work <= 16 * CHEAP_PASS else 2 if work <= 256 * CHEAP_PASS else 1)
    patience = 4 if work <= 16 * CHEAP_PASS else 2
    effort = Effort(1e-3 if model.hard else 1e-4, 100 if work <= 16 * CHEAP_PASS else 30, patience, init is None)
    if init is not None and not isinstance(init, str):
        return Plan(_part_equals(problem, finish, _copies(init, restarts or 1), key, effort, driver), finish)

    found = search(problem, finish, seeding.seed(model, sample, key, init, n_starts), key, effort, driver)
    finish_all = restarts is not None or (work <= CHEAP_PASS and sample.n_rows == problem.table.n_rows)
    starts = found.params if finish_all else _copies(found.leading, 1)
    if problem.table.n_rows < 8 * sample.n_rows:
        return Plan(starts, finish)
    # The offset gives the sample's optimum about the weight of its rows.
    batch_size = max(sample.n_rows // 2, device.block_rows(model.n_components))
    return Plan(starts, finish, stepwise_em(batch_size, PowerDecay(offset=4.0)))


def _part_equals(problem: Problem, algorithm: Algorithm, starts: Any, key: Array, effort: Effort, driver: Driver) -> Any:
    """Given parameters are only refined, unless some components coincide, which no refinement would mend."""
    coincident = _coincide(problem, starts)
    if not trees.is_traced(coincident) and not coincident:
        return starts
    found = search(problem._replace(valid=problem.valid & coincident), algorithm, starts, key, effort, driver)
    return trees.select(coincident, found.params, starts)


@jax.jit
def _coincide(problem: Problem, starts: Any) -> Array:
    return jnp.asarray(problem.model.diagnose(trees.take(starts, 0), problem.glimpse) == Status.COINCIDENT)


@functools.partial(jax.jit, static_argnames="n")
def _copies(params: Any, n: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (n, *np.shape(leaf))), params)
