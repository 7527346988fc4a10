"""The loop's steps for a `Feed`. The host reads each chunk once, and every run is scored on it."""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxem.core import trees
from jaxem.core.algorithm import Algorithm, BatchSize, Minibatch, Request, checked_request, count_batches
from jaxem.core.expectation import Expectation, zero_expectation
from jaxem.core.model import Model
from jaxem.data.dataset import Dataset
from jaxem.data.feed import Feed
from jaxem.data.focus import ONE_TABLE
from jaxem.data.table import Table
from jaxem.fitting.loop import Limits, Run, Tally, for_each, settle, steps_allowed, take_step
from jaxem.fitting.programs import program
from jaxem.fitting.result import Verdict, choose, score

SLICE_STEPS = 32
"""A slice is not measured by the clock, on which several hosts would disagree."""


def advance(model: Model, algorithm: Algorithm, runs: Run, feed: Feed, limits: Limits) -> tuple[Run, bool]:
    """Take one slice of steps, and say whether more is to do."""
    n_batches = count_batches(feed.census.n_rows, algorithm.batch_size)
    allowed = np.asarray(_steps_allowed(runs, limits, n_batches))
    if not allowed.any():
        return runs, False
    state, tally = runs.state, runs.tally
    for _ in range(min(allowed.max(), SLICE_STEPS)):
        requests = _requests(model, algorithm, state)
        if requests.focus is not None:
            raise ValueError(ONE_TABLE)
        which = None
        if requests.minibatch is not None and n_batches > 1:  # All runs share the batches of the first.
            numbers, seeds = jax.device_get(requests.minibatch)
            which = Minibatch(numbers[allowed.argmax()], seeds[0])
        answers = _serve(model, requests, feed, True, algorithm.batch_size, which)
        state, tally = _take_steps(model, algorithm, state, tally, answers, 1 if which is None else n_batches)
    runs = _settle(model, algorithm, n_batches, feed.census.weight, limits.tol, runs, state, tally, allowed)
    return runs, bool(np.any(_steps_allowed(runs, limits, n_batches)))


def conclude(model: Model, algorithm: Algorithm, runs: Run, feed: Feed, glimpse: Table, unfinished: Any) -> Verdict:
    def expect(request: Request, labeled: bool) -> Expectation:
        shared = jax.tree.map(lambda leaf: jax.numpy.stack([leaf] * len(runs.status)), request[1:])
        return _serve(model, Request(request.params, *shared), feed, labeled)

    scored = score(model, algorithm, feed.census.n_labeled_chunks > 0, expect, _canonical(model, runs.state.params))
    n_batches = count_batches(feed.census.n_rows, algorithm.batch_size)
    return _choose(model, algorithm, runs, scored, glimpse, unfinished, n_batches)


def _serve(
    model: Model,
    requests: Request,
    feed: Feed,
    labeled: bool,
    batch_size: BatchSize = None,
    which: Minibatch | None = None,
) -> Expectation:
    asked = requests._replace(minibatch=None)
    sums = feed.total(
        lambda data: _sums(model, asked, data if labeled else data.changed(labels=None)), batch_size, which
    )
    if sums is None:  # No row of this minibatch has weight.
        return jax.vmap(functools.partial(zero_expectation, model))(requests.params)
    return Expectation.of(sums, requests.params)


@program()
def _sums(model: Model, requests: Request, data: Dataset) -> Any:
    return for_each(lambda request: data.expect(model, *request[:3])[:3], requests, model, data)


@program()
def _requests(model: Model, algorithm: Algorithm, states: Any) -> Request:
    return jax.vmap(functools.partial(checked_request, model, algorithm))(states)


@program()
def _take_steps(
    model: Model, algorithm: Algorithm, states: Any, tallies: Tally, answers: Expectation, factor: Array
) -> tuple[Any, Tally]:
    return jax.vmap(functools.partial(take_step, model, algorithm))(states, tallies, answers.times(factor))


@program("n_batches")
def _settle(
    model: Model,
    algorithm: Algorithm,
    n_batches: int,
    weight: Array,
    tol: Array,
    runs: Run,
    states: Any,
    tallies: Tally,
    allowed: Array,
) -> Run:
    moved = jax.vmap(functools.partial(settle, model, algorithm, n_batches, weight, tol))(runs, states, tallies)
    return jax.vmap(trees.select)(allowed > 0, moved, runs)


@program()
def _canonical(model: Model, stacked: Any) -> Any:
    return jax.vmap(model.canonical)(stacked)


_steps_allowed = program("n_batches")(steps_allowed)
_choose = program("n_batches")(choose)
