"""Looking for the best optimum on a sample: short runs from several starts, then moves from the best of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core import hashing, trees
from jaxem.core.algorithm import Algorithm
from jaxem.core.numbers import divide
from jaxem.core.status import Status
from jaxem.fitting import moves, seeding
from jaxem.fitting.driver import Driver
from jaxem.fitting.loop import begin
from jaxem.fitting.problem import Problem
from jaxem.fitting.programs import program
from jaxem.fitting.result import Verdict, best, conclude

MAX_ROUNDS = 64


class Effort(NamedTuple):
    starts: int
    tol: float
    """Of each short run. Two optima within three times this are taken for the same."""
    max_passes: int
    """Of each short run."""
    patience: int
    """Rounds of moves in a row that may fail."""


class Search(NamedTuple):
    params: Any
    """Stacked, one for each start. Moves improve the leader's."""
    leader: Array
    leading: Any
    """The leader's parameters."""
    status: Array
    objective: Array
    unit: Array
    seed: Array
    rounds: Array
    failures: Array
    going: Array
    unresolved: Array
    """Whether another optimum came so near the leader's that this sample cannot tell which is better."""


def search(
    problem: Problem, algorithm: Algorithm, starts: Any, key: Array, effort: Effort, driver: Driver, varied: bool
) -> Search:
    """If the starts are `varied` and most of them agree, no moves are tried."""
    model, sample, n_starts = problem.model, problem.sample, len(jax.tree.leaves(starts)[0])

    same = 3 * effort.tol
    # Fitting a component's parameters to mere noise gains about this many nats a row.
    noise = model.row_cost(sample.n_columns) / model.n_components / sample.size

    def short_runs(params: Any) -> Verdict:
        runs = begin(model, algorithm, params, key, sample.n_rows, problem.valid)
        runs = driver.run(model, algorithm, runs, sample, effort.tol, effort.max_passes)
        return conclude(model, algorithm, runs, sample, problem.glimpse, np.int32(Status.MAX_PASSES))

    def one_round(state: Search) -> Search:
        labels = moves.propose(model, state.leading, problem.points, state.seed, state.failures, n_starts)
        return _review(
            state, short_runs(seeding.from_labels(model, problem.points, labels)), effort.patience, same, noise
        )

    trust_agreement = varied and n_starts >= 4
    state = _open(short_runs(starts), key, same, trust_agreement)
    if model.n_components == 1 or model.clustering(sample.n_columns) is None:
        return state
    return driver.repeat(lambda state: state.going, one_round, state, likely=not trust_agreement)


@program()
def _open(verdict: Verdict, key: Array, same: Array, trust_agreement: Array) -> Search:
    result = verdict.result
    assert result.restarts is not None
    agreed = (result.status_code < Status.COINCIDENT) & (jnp.mean(jnp.abs(verdict.shortfalls) < same) >= 0.75)
    going = ~(trust_agreement & agreed) & (result.status_code < Status.NON_FINITE)
    seed, zero = jax.random.bits(key, dtype=jnp.uint32), jnp.int32(0)
    return Search(
        result.restarts.params,
        verdict.winner,
        result.params,
        result.status_code,
        verdict.objective,
        verdict.unit,
        seed,
        zero,
        zero,
        going,
        jnp.asarray(False),
    )


@program()
def _review(state: Search, verdict: Verdict, patience: Array, same: Array, noise: Array) -> Search:
    challenger = verdict.result
    statuses = jnp.stack([state.status, challenger.status_code])

    def wins(by: Array | float) -> Array:
        return best(statuses, jnp.stack([state.objective + by, verdict.objective])) == 1

    leading, status, objective = trees.select(
        wins(0.0),
        (challenger.params, challenger.status_code, verdict.objective),
        (state.leading, state.status, state.objective),
    )
    rounds, failures = state.rounds + 1, jnp.where(wins(same * verdict.unit), 0, state.failures + 1)
    params, seed = trees.put(state.params, state.leader, leading), hashing.scramble(state.seed, rounds)
    going = (failures < patience) & (rounds < MAX_ROUNDS)
    gaps = jnp.abs(divide(state.objective - verdict.objective, verdict.unit) + verdict.shortfalls)
    unresolved = (state.unresolved & ~wins(noise * verdict.unit)) | jnp.any((gaps > 2 * same) & (gaps < noise))
    return Search(
        params, state.leader, leading, status, objective, state.unit, seed, rounds, failures, going, unresolved
    )
