"""Where a fit starts, and which algorithms take it from there."""

import dataclasses
import functools
import math
from collections.abc import Callable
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
from jaxem.data.sampling import subsample
from jaxem.data.table import Table
from jaxem.fitting import seeding
from jaxem.fitting.driver import Driver
from jaxem.fitting.problem import Problem
from jaxem.fitting.search import Effort, Search, search

EFFORTS = {
    2**18: Effort(starts=8, tol=1e-6, max_passes=300, patience=6),
    2**22: Effort(starts=4, tol=1e-4, max_passes=100, patience=4),
    2**26: Effort(starts=2, tol=1e-4, max_passes=30, patience=3),
    math.inf: Effort(starts=1, tol=1e-4, max_passes=30, patience=2),
}
"""By the most rows × `row_cost` in a pass over the sample. A CPU does 2**22 in about a millisecond."""
GROWTH = 8
"""How much larger the second sample is, where the first cannot tell two optima apart or has missed a cluster."""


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
    model, table, sample = problem.model, problem.table, problem.sample
    finish = hard_em() if model.hard else squarem()
    work = sample.n_rows * model.row_cost(sample.n_columns)
    effort = next(effort for most, effort in EFFORTS.items() if work <= most)
    effort = effort._replace(tol=10 * effort.tol) if model.hard else effort

    def search_if(needed: Array, sample: Callable[[], Table], starts: Any) -> Any:
        if not trees.is_traced(needed) and not needed:
            return starts
        again = problem._replace(sample=sample(), valid=problem.valid & needed)
        return trees.select(needed, search(again, finish, starts, key, effort, driver, varied=False).params, starts)

    if init is not None and not isinstance(init, str):
        # Given parameters are only refined, unless some components coincide, which no refinement would mend.
        return Plan(search_if(_coincide(problem, init), lambda: sample, _copies(init, restarts or 1)), finish)

    seeds = seeding.seed(model, sample, key, init, restarts or effort.starts)
    found = search(problem, finish, seeds, key, effort, driver, varied=init is None)
    # Where passes are cheap, finishing every start costs less than compiling the loop again for one.
    finish_all = restarts or (effort.starts >= 4 and sample.n_rows == table.n_rows)
    starts = found.params if finish_all else _copies(found.leading, 1)
    if sample.n_rows < table.n_rows:
        doubtful, unlike = _second_thoughts(problem, found)
        starts = search_if(doubtful, lambda: _subsample(table, GROWTH * sample.n_rows, unlike), starts)
    large = table.n_rows >= GROWTH * sample.n_rows
    # The offset keeps the first minibatches from undoing what the sample found.
    return Plan(starts, finish, stepwise_em(step_size=PowerDecay(offset=4.0)) if large else None)


_subsample = jax.jit(subsample, static_argnames="size")


@jax.jit
def _second_thoughts(problem: Problem, found: Search) -> tuple[Array, Array]:
    """Whether to search again, and the rows that fit worse than any in the sample, such as those of a rare cluster."""
    model, table = problem.model, problem.table
    worst = model.log_prob(found.leading, problem.sample.aside()).min()
    deficits = jnp.maximum(worst - model.log_prob(found.leading, dataclasses.replace(table, labels=None)), 0)
    total = deficits.sum() if table.weights is None else jnp.sum(deficits * table.weights)
    return found.unresolved | (total > 1e-3 * found.unit), deficits > 0


@jax.jit
def _coincide(problem: Problem, params: Any) -> Array:
    return jnp.asarray(problem.model.diagnose(params, problem.glimpse) == Status.COINCIDENT)


@functools.partial(jax.jit, static_argnames="n")
def _copies(params: Any, n: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (n, *np.shape(leaf))), params)
