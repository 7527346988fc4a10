"""One pass over a stream that cannot be read again."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxem.core.algorithm import Algorithm
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats
from jaxem.core.status import Status
from jaxem.data.dataset import Dataset
from jaxem.data.input import Input, join
from jaxem.fitting.driver import Driver
from jaxem.fitting.history import new_recorder, record
from jaxem.fitting.problem import Problem, sample_size
from jaxem.fitting.result import Result
from jaxem.fitting.steps import advance_on

AUTO_ROWS = 4096
"""In a minibatch, where the number of rows is not known."""

Batches = Iterator[tuple[Input, Dataset | None]]


def refuse_second_pass(algorithm: Algorithm | None, **needs: bool) -> Algorithm:
    """`needs` names the options that were given and that call for more than one pass, or for the number of rows."""
    stepwise = algorithm is not None and algorithm.batch_size is not None and algorithm.noisy
    for name in (name for name, given in {"this algorithm": not stepwise, **needs}.items() if given):
        raise ValueError(
            f"A Stream of an iterator can be read only once, and {name} needs more. Use algorithm=jaxem.stepwise_em() "
            "for one pass, or give the Stream a function that makes a new iterator."
        )
    assert algorithm is not None
    return algorithm


def peek(model: Model, batches: Batches) -> tuple[Input, Batches]:
    """Enough of the first rows to start from, and all the batches still."""
    head, size = [], 0
    for batch in batches:
        head.append(batch)
        size += len(batch[0].values) if model.sequential else batch[0].n_rows
        if size >= sample_size(model, batch[0].n_columns):
            break
    return join([rows for rows, _ in head]), itertools.chain(head, batches)


def single_pass(
    problem: Problem, algorithm: Algorithm, start: Any, key: Array, batches: Batches, driver: Driver
) -> Result:
    """Its objective adds up those of the minibatches, each as it was first seen."""
    model, state = problem.model, algorithm.init(problem.model, start, key)
    seen, size, objective, ending = 0, 0, 0.0, Status.MAX_PASSES
    for rows, data in batches:
        seen, size = seen + rows.n_rows, max(size, rows.n_rows)
        if data is not None:
            # Each batch stands for the rows so far, which sets the weight of a prior. A short one stands for fewer.
            state, info = advance_on(model, algorithm, state, data, as_floats(seen / size))
            if not np.isfinite(info.objective):
                ending = Status.NON_FINITE
                break
            objective += float(info.objective) * size / seen
        if driver.out_of_time:
            ending = Status.MAX_SECONDS
            break
    return _result(problem, state.params, np.float64(objective), np.int32(ending))


@jax.jit
def _result(problem: Problem, params: Any, objective: Array, ending: Array) -> Result:
    model = problem.model
    params, objective = model.canonical(params), model.reported(objective)
    status = jax.numpy.maximum(ending, model.diagnose(params, problem.glimpse))
    history = record(new_recorder(), as_floats(0), objective).history
    result = Result(params, None, objective, jax.numpy.asarray(False), status, as_floats(1), history)
    return result._replace(restarts=jax.tree.map(lambda leaf: leaf[None], result))
