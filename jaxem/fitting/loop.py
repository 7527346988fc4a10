"""The one loop, which runs any algorithm on any model from any number of starts."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.algorithm import Algorithm, count_batches
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats
from jaxem.core.status import Status
from jaxem.data.passes import serve
from jaxem.data.table import Table
from jaxem.fitting.history import Recorder, new_recorder, record
from jaxem.fitting.stopping import Watch, judge, new_watch
from jaxem.kernels import device


class Tally(NamedTuple):
    """The steps of the pass under way. Their objectives are summed as offsets from the first, which keeps digits."""

    steps: Array
    first: Array
    offsets: Array
    remaining: Array
    unit: Array


class Run(NamedTuple):
    """One restart. The functions below take and return them stacked along a leading axis."""

    state: Any
    status: Array
    passes: Array
    """Made before the pass under way."""
    tally: Tally
    watch: Watch
    recorder: Recorder


class Limits(NamedTuple):
    tol: Any
    max_passes: Any


def begin(model: Model, algorithm: Algorithm, params: Any, key: Array, n_rows: int) -> Run:
    """A single run, at its start."""
    zero = as_floats(0)
    state, tally = algorithm.init(model, params, key, n_rows), Tally(jnp.int32(0), zero, zero, zero, zero)
    run = Run(state, jnp.int32(Status.RUNNING), zero, tally, new_watch(), new_recorder())
    # Weakly typed numbers in a user's first state would make the loop compile twice.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)) if jax.typeof(leaf).weak_type else leaf, run)


def passes_made(algorithm: Algorithm, run: Run, n_rows: int) -> Array:
    return run.passes + run.tally.steps / count_batches(n_rows, algorithm.batch_size)


@jax.jit
def advance(
    model: Model, algorithm: Algorithm, runs: Run, table: Table, limits: Limits, budget: Array
) -> tuple[Run, Array]:
    """Go on until every run has stopped or reached `limits`, or for `budget` passes. Also say whether more is to do.

    Runs are vectorized in groups, which take their turns and share the budget.
    """
    n_batches = count_batches(table.n_rows, algorithm.batch_size)

    def steps_allowed(runs: Run) -> Array:
        left = jnp.minimum(limits.max_passes - runs.passes, 1) * n_batches - runs.tally.steps
        return jnp.where(runs.status == Status.RUNNING, jnp.maximum(jnp.ceil(left - 1e-3), 0), 0).astype(jnp.int32)

    def one_pass(carry: tuple[Array, Run]) -> tuple[Array, Run]:
        budget, runs = carry
        allowed = steps_allowed(runs)
        proceed = functools.partial(_proceed, model, algorithm, table, limits.tol, allowed.max())
        return budget - 1, jax.vmap(trees.select)(allowed > 0, _vectorized(proceed, runs), runs)

    def one_group(budget: Array, runs: Run) -> tuple[Array, Run]:
        return lax.while_loop(lambda carry: (carry[0] > 0) & steps_allowed(carry[1]).any(), one_pass, (budget, runs))

    runs = _ungroup(lax.scan(one_group, budget, _group(runs, model, table))[1])
    return runs, steps_allowed(runs).any()


def for_each(function: Callable[[Any], Any], stacked: Any, model: Model, table: Table) -> Any:
    """`vmap` of a function that makes passes over `table`, in groups that fit the device."""
    return _ungroup(lax.map(functools.partial(_vectorized, function), _group(stacked, model, table)))


def _proceed(model: Model, algorithm: Algorithm, table: Table, tol: Array, n_steps: Array, run: Run) -> Run:
    """Take `n_steps` steps, which end no later than the pass does."""
    n_batches = count_batches(table.n_rows, algorithm.batch_size)

    def one_step(_: Any, carry: tuple[Any, Tally]) -> tuple[Any, Tally]:
        state, tally = carry
        q = serve(model, algorithm.request(model, state), table, algorithm.batch_size)
        state, info = algorithm.update(model, state, q)
        first = jnp.where(tally.steps == 0, info.objective, tally.first)
        offsets, unit = tally.offsets + (info.objective - first), tally.unit + q.weight * model.nat(q)
        return state, Tally(tally.steps + 1, first, offsets, as_floats(info.remaining), unit)

    start = run.state, run.tally
    state, tally = one_step(0, start) if n_batches == 1 else lax.fori_loop(0, n_steps, one_step, start)
    objective = tally.first + tally.offsets / n_batches
    watch, status = judge(algorithm, run.watch, objective, tally.remaining, tol, tally.unit / n_batches)
    recorder = record(run.recorder, run.passes, model.reported(objective))
    whole = Run(state, status.astype(jnp.int32), run.passes + 1, trees.zeros_like(tally), watch, recorder)
    moved = whole if n_batches == 1 else trees.select(tally.steps == n_batches, whole, run._replace(state=state, tally=tally))
    finite = jnp.isfinite(objective) & trees.all_finite(state.params)
    return trees.select(finite, moved, run._replace(status=jnp.int32(Status.NON_FINITE)))


def _vectorized(function: Callable[[Any], Any], group: Any) -> Any:
    if len(jax.tree.leaves(group)[0]) > 1:
        return jax.vmap(function)(group)
    # Even a batch axis of length 1 makes XLA choose slower layouts.
    return jax.tree.map(lambda leaf: leaf[None], function(trees.take(group, 0)))


def _group(stacked: Any, model: Model, table: Table) -> Any:
    n_runs = len(jax.tree.leaves(stacked)[0])
    size = device.group_size(n_runs, table.n_rows, 3 * model.n_components * table.n_columns)
    return jax.tree.map(lambda leaf: leaf.reshape(n_runs // size, size, *leaf.shape[1:]), stacked)


def _ungroup(grouped: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:]), grouped)


