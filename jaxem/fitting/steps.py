"""The pure steps of EM, for use inside `jit`, `vmap`, `grad` and `scan`."""

from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxem.core.algorithm import Algorithm, Info
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.core.rules import Rule, Soft
from jaxem.data.intake import as_table
from jaxem.data.passes import expect
from jaxem.data.table import Table

_expect = jax.jit(expect)


def e_step(
    model: Model, params: Any, data: Any, *, weights: Any = None, rule: Rule = Soft(), key: Array | None = None
) -> Expectation:
    """One pass over `data`, of shape (rows, columns): the expectation under the posterior at `params`.

    `weights` has one entry per row. Another `rule` gives another q, and one that draws needs a `key`.

    >>> model, params, x = example
    >>> q = jaxem.e_step(model, params, x)
    >>> q.statistics.count.round().tolist()
    [100.0, 100.0]
    """
    table = as_table(data, weights)
    return _expect(model, model.check_shapes(params, table.n_columns), table, rule, key)


@jax.jit
def m_step(model: Model, q: Expectation) -> Any:
    """The parameters that maximize the ELBO for `q`.

    >>> model, params, x = example
    >>> jaxem.m_step(model, jaxem.e_step(model, params, x)).components.mean.shape
    (2, 2)
    """
    return model.maximize(q)


def step(
    model: Model, algorithm: Algorithm, state: Any, batch: Any, *, weights: Any = None, n_rows: ArrayLike | None = None
) -> tuple[Any, Info]:
    """One step of `algorithm` on the rows `batch`, for a loop of your own. `state.params` is the estimate so far.

    `n_rows` is the size of the data that a minibatch stands for. It scales `info.objective` and the statistics.

    >>> model, params, x = example
    >>> algorithm = jaxem.stepwise_em()
    >>> state = algorithm.init(model, params, jax.random.key(0))
    >>> def body(state, batch):
    ...     return jaxem.step(model, algorithm, state, batch, n_rows=200)
    >>> state, infos = jax.lax.scan(body, state, x.reshape(4, 50, 2))
    >>> infos.objective.shape
    (4,)
    """
    table = as_table(batch, weights)
    model.check_shapes(state.params, table.n_columns)
    return _step(model, algorithm, state, table, n_rows)


@jax.jit
def _step(model: Model, algorithm: Algorithm, state: Any, table: Table, n_rows: Array | None) -> tuple[Any, Info]:
    request = algorithm.request(model, state)
    q = expect(model, request.params, table, request.rule, request.key)
    return algorithm.update(model, state, q if n_rows is None else q.times(n_rows / table.n_rows))
