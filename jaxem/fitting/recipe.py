"""Where a fit starts, and which algorithms take it from there."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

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
from jaxem.models.kmeans import KMeans

EFFORTS = {
    2**18: Effort(starts=8, tol=1e-6, max_passes=300, patience=6),
    2**22: Effort(starts=4, tol=1e-4, max_passes=100, patience=4),
    2**26: Effort(starts=2, tol=1e-4, max_passes=30, patience=3),
    math.inf: Effort(starts=1, tol=1e-4, max_passes=30, patience=2),
}
"""By the most rows × `row_cost` in a pass over the sample. A CPU does 2**22 in about a millisecond."""
MANY = 32
"""From this many components on, one start is the best k-means that a search can find."""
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
    effort = _effort(problem)

    def search_if(needed: Array, sample: Callable[[], Table], starts: Any) -> Any:
        if not trees.is_traced(needed) and not needed:
            return starts
        again = problem._replace(sample=sample(), valid=problem.valid & needed)
        return trees.select(needed, search(again, finish, starts, key, effort, driver, varied=False).params, starts)

    if init is not None and not isinstance(init, str):
        # Given parameters are only refined, unless some components coincide, which no refinement would mend.
        return Plan(search_if(_coincide(problem, init), lambda: sample, _copies(init, restarts or 1)), finish)

    seeds = seeding.seed(model, sample, key, init, restarts or effort.starts)
    if init is None and not model.hard and model.n_components >= MANY:
        seeds = _put_first(seeds, seeding.from_labels(model, sample, _best_kmeans(problem, key, driver)))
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


def _effort(problem: Problem) -> Effort:
    work = problem.sample.n_rows * problem.model.row_cost(problem.sample.n_columns)
    effort = next(effort for most, effort in EFFORTS.items() if work <= most)
    return effort._replace(tol=10 * effort.tol) if problem.model.hard else effort


def _best_kmeans(problem: Problem, key: Array, driver: Driver) -> Array:
    """Labels of shape (1, rows). A flexible family bends to hide a misplaced component, and k-means cannot."""
    points, kmeans = _embedded(problem), KMeans(problem.model.n_components)
    simpler = problem._replace(model=kmeans, table=points, sample=points, glimpse=points)
    seeds = seeding.seed(kmeans, points, key, "kmeans", 1)
    return _nearest(
        kmeans, search(simpler, hard_em(), seeds, key, _effort(simpler), driver, varied=False).leading, points
    )


@jax.jit
def _embedded(problem: Problem) -> Table:
    block = problem.sample.block()
    return Table(problem.model.embed(block.x), block.weights, block.labels)


@jax.jit
def _nearest(kmeans: KMeans, params: Any, points: Table) -> Array:
    return kmeans.predict(params, points)[None]


@jax.jit
def _put_first(stacked: Any, first: Any) -> Any:
    return trees.put(stacked, slice(1), first)


_subsample = jax.jit(subsample, static_argnames="size")


@jax.jit
def _second_thoughts(problem: Problem, found: Search) -> tuple[Array, Array]:
    """Whether to search again, and the rows that fit worse than nearly all in the sample, as a rare cluster's do."""
    model, table = problem.model, problem.table
    few = min(table.n_columns + 2, 32)  # So few rows of a cluster cannot hold a component.
    worst = -lax.top_k(-model.log_prob(found.leading, problem.sample.aside()), few)[0][-1]
    deficits = jnp.maximum(worst - model.log_prob(found.leading, dataclasses.replace(table, labels=None)), 0)
    total = deficits.sum() if table.weights is None else jnp.sum(deficits * table.weights)
    return found.unresolved | (total > (1e-3 + 4 * few / problem.sample.n_rows) * found.unit), deficits > 0


@jax.jit
def _coincide(problem: Problem, params: Any) -> Array:
    return jnp.asarray(problem.model.diagnose(params, problem.glimpse) == Status.COINCIDENT)


@functools.partial(jax.jit, static_argnames="n")
def _copies(params: Any, n: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (n, *np.shape(leaf))), params)
