"""The one loop, which runs any algorithm on any model from any number of starts."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.algorithm import Algorithm, Focused, Info, checked_request, count_batches
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats
from jaxem.core.status import Status
from jaxem.data.dataset import Dataset
from jaxem.data.focus import Gathered, focusable, nothing_gathered
from jaxem.data.passes import serve
from jaxem.fitting.history import Recorder, new_recorder, record
from jaxem.fitting.programs import program
from jaxem.fitting.stopping import Watch, judge, new_watch
from jaxem.kernels import device

PROVISIONAL_COST = 1 / 16
"""What a pass that skips most of its work takes from a budget."""


class Tally(NamedTuple):
    """The steps of the pass under way. Their objectives are summed as offsets from the first, which keeps digits."""

    steps: Array
    first: Array
    offsets: Array
    nat: Array
    info: Info
    """Of the latest step."""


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


def _begin(model: Model, algorithm: Algorithm, params: Any, key: Array, n_rows: int) -> Run:
    zero = as_floats(0)
    state, tally = (
        algorithm.init(model, params, key, n_rows),
        Tally(jnp.int32(0), zero, zero, zero, Info(zero, zero, zero, zero)),
    )
    return trees.strongly_typed(Run(state, jnp.int32(Status.RUNNING), zero, tally, new_watch(), new_recorder()))


@program("n_rows")
def begin(model: Model, algorithm: Algorithm, params: Any, key: Array, n_rows: int, valid: Array) -> Run:
    """A run from each of the stacked `params`. Unless the input is `valid`, they end at once."""
    keys = jax.random.split(key, len(jax.tree.leaves(params)[0]))
    runs = jax.vmap(lambda params, key: _begin(model, algorithm, params, key, n_rows))(params, keys)
    return runs._replace(status=jnp.where(valid, runs.status, Status.INVALID_INPUT).astype(jnp.int32))


def steps_allowed(runs: Run, limits: Limits, n_batches: int) -> Array:
    """How many each run may still take in the pass under way."""
    left = jnp.minimum(limits.max_passes - runs.passes, 1) * n_batches - runs.tally.steps
    return jnp.where(runs.status == Status.RUNNING, jnp.maximum(jnp.ceil(left - 1e-3), 0), 0).astype(jnp.int32)


@program()
def advance(
    model: Model, algorithm: Algorithm, runs: Run, data: Dataset, limits: Limits, budget: Array
) -> tuple[Run, Array]:
    """Go on until every run has stopped or reached `limits`, or for `budget` passes. Also say whether more is to do.

    Runs are vectorized in groups, which take their turns and share the budget.
    """
    n_batches = count_batches(data.n_rows, algorithm.batch_size)
    weight, data = data.weight(), focusable(algorithm.request(model, trees.take(runs.state, 0)), data)

    def one_pass(carry: tuple[Array, Run, Any]) -> tuple[Array, Run, Any]:
        budget, runs, gathered = carry
        allowed = steps_allowed(runs, limits, n_batches)
        proceed = functools.partial(_proceed, model, algorithm, data, weight, limits.tol, allowed.max())
        moved, gathered, provisional = _vectorized(lambda each: proceed(*each), (runs, gathered))
        spent = jnp.where(provisional.all(), PROVISIONAL_COST, 1)
        return budget - spent, jax.vmap(trees.select)(allowed > 0, moved, runs), gathered

    def one_group(budget: Array, runs: Run) -> tuple[Array, Run]:
        gathered = jax.vmap(lambda state: nothing_gathered(algorithm.request(model, state), data))(runs.state)
        start = budget, runs, gathered
        return lax.while_loop(
            lambda carry: (carry[0] > 0) & steps_allowed(carry[1], limits, n_batches).any(), one_pass, start
        )[:2]

    runs = _ungroup(lax.scan(one_group, budget, _group(runs, model, data))[1])
    return runs, steps_allowed(runs, limits, n_batches).any()


def for_each(function: Callable[[Any], Any], stacked: Any, model: Model, data: Dataset) -> Any:
    """`vmap` of a function that makes passes over `data`, in groups that fit the device."""
    return _ungroup(lax.map(functools.partial(_vectorized, function), _group(stacked, model, data)))


def _proceed(
    model: Model,
    algorithm: Algorithm,
    data: Dataset,
    weight: Array,
    tol: Array,
    n_steps: Array,
    run: Run,
    gathered: Gathered | None,
) -> tuple[Run, Gathered | None, Array]:
    """Take `n_steps` steps, which end no later than the pass does."""
    n_batches = count_batches(data.n_rows, algorithm.batch_size)

    def one_step(_: Any, carry: tuple[Any, Tally, Any]) -> tuple[Any, Tally, Any]:
        state, tally, gathered = carry
        answer, gathered = serve(model, checked_request(model, algorithm, state), data, algorithm.batch_size, gathered)
        return *take_step(model, algorithm, state, tally, answer), gathered

    start = run.state, run.tally, gathered
    state, tally, gathered = one_step(0, start) if n_batches == 1 else lax.fori_loop(0, n_steps, one_step, start)
    return settle(model, algorithm, n_batches, weight, tol, run, state, tally), gathered, tally.info.provisional > 0


def take_step(model: Model, algorithm: Algorithm, state: Any, tally: Tally, answer: Any) -> tuple[Any, Tally]:
    state, info = algorithm.update(model, state, answer)
    first = jnp.where(tally.steps == 0, info.objective, tally.first)
    nat = as_floats(model.nat(answer.part if isinstance(answer, Focused) else answer))
    return state, Tally(tally.steps + 1, first, tally.offsets + (info.objective - first), nat, as_floats(info))


def settle(
    model: Model, algorithm: Algorithm, n_batches: int, weight: Array, tol: Array, run: Run, state: Any, tally: Tally
) -> Run:
    """`run` after the steps that led to `state` and `tally`. If they completed a pass, it is judged and recorded."""
    info = tally.info._replace(
        objective=tally.first + tally.offsets / n_batches, provisional=tally.info.provisional > 0
    )
    watch, status = judge(model, algorithm, state.params, run.watch, info, tol, tally.nat * weight)
    confirming = trees.select(watch.streak > 0, algorithm.confirm(state), state)
    recorder = record(run.recorder, run.passes, model.reported(info.objective))
    moved = Run(
        confirming, status.astype(jnp.int32), run.passes + info.visited, trees.zeros_like(tally), watch, recorder
    )
    if n_batches > 1:
        moved = trees.select(tally.steps == n_batches, moved, run._replace(state=state, tally=tally))
    return trees.select(is_finite(state, info), moved, run._replace(status=jnp.int32(Status.NON_FINITE)))


def is_finite(state: Any, info: Info) -> Array:
    """Whether the step that gave them may be kept."""
    return jnp.isfinite(info.objective) & trees.all_finite(state.params)


def _vectorized(function: Callable[[Any], Any], group: Any) -> Any:
    if len(jax.tree.leaves(group)[0]) > 1:
        return jax.vmap(function)(group)
    # Even a batch axis of length 1 makes XLA choose slower layouts.
    return jax.tree.map(lambda leaf: leaf[None], function(trees.take(group, 0)))


def _group(stacked: Any, model: Model, data: Dataset) -> Any:
    n_runs = len(jax.tree.leaves(stacked)[0])
    size = device.group_size(n_runs, data.n_rows, 3 * model.n_components * max(each.x[0].size for each in data.tables))
    return jax.tree.map(lambda leaf: leaf.reshape(n_runs // size, size, *leaf.shape[1:]), stacked)


def _ungroup(grouped: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:]), grouped)
