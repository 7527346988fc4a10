"""Where a fit starts, and which algorithms take it from there."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.algorithms.maximizers import ClosedForm, Gradient
from jaxem.algorithms.memories import Batch
from jaxem.algorithms.named import em, hard_em, squarem, stepwise_em
from jaxem.algorithms.schedules import PowerDecay
from jaxem.core import trees
from jaxem.core.algorithm import Algorithm
from jaxem.core.model import Model
from jaxem.core.rules import Sampled
from jaxem.core.status import Status
from jaxem.data.dataset import Dataset
from jaxem.data.table import Table
from jaxem.fitting import doubts, seeding
from jaxem.fitting.driver import Driver
from jaxem.fitting.problem import GROWTH, Problem
from jaxem.fitting.programs import program
from jaxem.fitting.search import Effort, search
from jaxem.models.kmeans import KMeans

EFFORTS = {
    2**18: Effort(starts=8, tol=1e-6, max_passes=300, patience=6),
    2**22: Effort(starts=4, tol=1e-5, max_passes=100, patience=4),
    2**26: Effort(starts=2, tol=1e-4, max_passes=30, patience=3),
    math.inf: Effort(starts=1, tol=1e-4, max_passes=30, patience=2),
}
"""By the most rows × `row_cost` in a pass over the sample. A CPU does 2**22 in about a millisecond."""
MANY = 32
"""From this many components on, one start is the best k-means that a search can find."""
OPENING = stepwise_em(step_size=PowerDecay(offset=4.0))
"""The offset keeps the first minibatches from undoing what the sample found."""


class Plan(NamedTuple):
    starts: Any
    """Stacked parameters."""
    algorithm: Algorithm
    opening: Algorithm | None = None
    """Makes the first pass, in place of `algorithm`."""


def plan(
    problem: Problem,
    algorithm: Algorithm | None,
    key: Array,
    init: Any,
    restarts: int | None,
    driver: Driver,
    n_reachable: int | None = None,
) -> Plan:
    """`n_reachable` counts the rows that minibatches can be drawn from, if those are not the problem's own."""
    if algorithm is not None:
        return textbook_plan(problem, algorithm, key, init, restarts)
    return _default_plan(
        problem, key, init, restarts, driver, problem.data.n_rows if n_reachable is None else n_reachable
    )


def textbook_plan(problem: Problem, algorithm: Algorithm, key: Array, init: Any, restarts: int | None) -> Plan:
    if init is None or isinstance(init, str):
        return Plan(
            seeding.seed(problem.model, problem.points, key, init or one_method(problem), restarts or 1), algorithm
        )
    return Plan(_copies(init, restarts or 1), algorithm)


def resumed_plan(problem: Problem, algorithm: Algorithm | None, key: Array, init: Any, opening: bool) -> Plan:
    """With starts that have only the right shapes."""
    algorithm = algorithm or finishing_algorithm(problem.model)
    starts = jax.eval_shape(lambda: textbook_plan(problem, algorithm, key, init, 1).starts)
    return Plan(trees.zeros_like(starts), algorithm, OPENING if opening else None)


def one_method(problem: Problem) -> str | None:
    """How a named algorithm is seeded. k-means is not started from its own result."""
    if problem.model.clustering(problem.points.n_columns) is None:
        return None
    return "kmeans++" if problem.model.hard else "kmeans"


def finishing_algorithm(model: Model) -> Algorithm:
    """The fastest way that we know from a start to the optimum nearest to it."""
    if not model.has_bound:
        return em(Sampled(8), Batch(), ClosedForm() if model.closed_form else _gradient("adam"), average=True)
    if not model.closed_form:
        return em(m=_gradient("lbfgs"))
    return hard_em() if model.hard else squarem()


@functools.cache  # A new optimizer would compile anew.
def _gradient(name: str) -> Gradient:
    import optax

    return Gradient(optax.adam(0.03) if name == "adam" else optax.lbfgs(linesearch=None))


def _default_plan(
    problem: Problem, key: Array, init: Any, restarts: int | None, driver: Driver, n_reachable: int
) -> Plan:
    """Search on a sample, open with a stepwise pass where the data is much larger, and finish with acceleration."""
    model, data, sample = problem.model, problem.data, problem.sample
    finish, effort, clusters = finishing_algorithm(model), _effort(problem), one_method(problem) is not None

    def search_if(needed: Array, resampled: Callable[[], Problem], starts: Any) -> Any:
        if not driver.may_need(needed):
            return starts
        again = resampled()._replace(valid=problem.valid & needed)
        return trees.select(needed, search(again, finish, starts, key, effort, driver, varied=False).params, starts)

    given = init is not None and not isinstance(init, str)
    if not model.has_bound or (given and (model.fixed is not None or not clusters)):
        return textbook_plan(problem, finish, key, init, restarts)
    if given:
        # Given parameters are only refined, unless some components coincide, which no refinement would mend.
        return Plan(search_if(_coincide(problem, init), lambda: problem, _copies(init, restarts or 1)), finish)

    seeds = seeding.seed(model, problem.points, key, init, restarts or effort.starts)
    if init is None and clusters and not model.hard and model.n_components >= MANY:
        seeds = _put_first(seeds, seeding.from_labels(model, problem.points, _best_kmeans(problem, key, driver)))
    found = search(problem, finish, seeds, key, effort, driver, varied=init is None)
    # Where passes are cheap, finishing every start costs less than compiling the loop again for one.
    finish_all = restarts or (effort.starts >= 4 and sample.size >= data.size)
    starts = found.params if finish_all else _copies(found.leading, 1)
    if sample.size < data.size and clusters and not model.sequential:
        doubtful, worst = doubts.second_thoughts(problem, found)
        starts = search_if(doubtful, lambda: doubts.resampled(problem, found.leading, worst), starts)
    large = n_reachable >= GROWTH * sample.n_rows and model.has_statistics
    return Plan(starts, finish, OPENING if large else None)


def _effort(problem: Problem) -> Effort:
    work = problem.sample.work(problem.model)
    effort = next(effort for most, effort in EFFORTS.items() if work <= most)
    return effort._replace(tol=10 * effort.tol) if problem.model.hard else effort


def _best_kmeans(problem: Problem, key: Array, driver: Driver) -> Array:
    """Labels of shape (1, rows). A flexible family bends to hide a misplaced component, and k-means cannot."""
    points, kmeans = (
        _embedded(problem.model, problem.points),
        KMeans(problem.model.n_components, active=problem.model.active),
    )
    data = Dataset((points,))
    simpler = problem._replace(model=kmeans, data=data, sample=data, points=points, glimpse=points)
    seeds = seeding.seed(kmeans, points, key, "kmeans", 1)
    return _nearest(
        kmeans, search(simpler, hard_em(), seeds, key, _effort(simpler), driver, varied=False).leading, points
    )


@program()
def _embedded(model: Model, points: Table) -> Table:
    block = points.block()
    return Table(model.embed(block.x), block.weights, block.labels)


@program()
def _nearest(kmeans: KMeans, params: Any, points: Table) -> Array:
    return kmeans.predict(params, points)[None]


@program()
def _put_first(stacked: Any, first: Any) -> Any:
    return trees.put(stacked, slice(1), first)


@program()
def _coincide(problem: Problem, params: Any) -> Array:
    return jnp.asarray(problem.model.diagnose(params, problem.glimpse) == Status.COINCIDENT)


@program("n")
def _copies(params: Any, n: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (n, *np.shape(leaf))), params)
