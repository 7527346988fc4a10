"""The pure steps of EM, for use inside `jit`, `vmap`, `grad` and `scan`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxem.core import trees
from jaxem.core.algorithm import Algorithm, Info
from jaxem.core.checks import check_shape
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.core.numbers import float_type
from jaxem.core.rules import Given, Rule, Soft
from jaxem.data.focus import nothing_gathered
from jaxem.data.intake import as_table
from jaxem.data.passes import serve
from jaxem.data.table import Table

_expect = jax.jit(Table.expect)


def e_step(
    model: Model,
    params: Any,
    data: Any,
    *,
    weights: Any = None,
    labels: Any = None,
    rule: Rule = Soft(),
    key: Array | None = None,
) -> Expectation:
    """One pass over `data`, of shape (rows, columns): the expectation under the posterior at `params`.

    `weights` and `labels` have one entry per row. Another `rule` gives another q, and one that draws needs a `key`.

    >>> model, params, x = example
    >>> q = jaxem.e_step(model, params, x)
    >>> q.statistics.counts.round().tolist()
    [100.0, 100.0]
    """
    table = as_table(data, weights, labels, model.n_components)
    return _expect(table, model, model.check_shapes(params, table.n_columns), rule, key)


def expectation(model: Model, data: Any, responsibilities: Any, *, weights: Any = None) -> Expectation:
    """The expectation under a q of your own: `responsibilities` has shape (rows, components), and its rows sum to 1.

    >>> model, _, x = example
    >>> q = jaxem.expectation(model, x, [[1, 0]] * 100 + [[0, 1]] * 100)
    >>> jaxem.m_step(model, q).components.mean.round().tolist()
    [[0.0, 0.0], [4.0, 4.0]]
    """
    table, given = as_table(data, weights), jnp.asarray(responsibilities, float_type())
    check_shape(
        "responsibilities", given, (table.n_rows, model.n_components), "the data's rows and the model's components"
    )
    if not trees.is_traced(given):
        values = np.asarray(given)
        bad = ~((values >= 0).all(1) & (np.abs(values.sum(1) - 1) < 1e-3))
        if bad.any():
            raise ValueError(f"The responsibilities of row {bad.argmax()} are not probabilities that sum to 1.")
    return _expect_given(model, table, given)


@jax.jit
def _expect_given(model: Model, table: Table, responsibilities: Array) -> Expectation:
    # Any parameters would do to measure q about, but the nearer they are to its optimum, the fewer digits are lost.
    labeled = table.aside(responsibilities.argmax(1))
    rough = lax.stop_gradient(model.seed(labeled, labeled.block()))
    near = model.maximize(table.aside().expect(model, rough, Given(responsibilities)))
    return table.aside().expect(model, lax.stop_gradient(trees.blend(near, rough, 1e-3)), Given(responsibilities))


@jax.jit
def m_step(model: Model, q: Expectation) -> Any:
    """The parameters that maximize the ELBO for `q`.

    >>> model, params, x = example
    >>> jaxem.m_step(model, jaxem.e_step(model, params, x)).components.mean.shape
    (2, 2)
    """
    return model.maximize(q)


def step(
    model: Model,
    algorithm: Algorithm,
    state: Any,
    batch: Any,
    *,
    weights: Any = None,
    labels: Any = None,
    n_rows: ArrayLike | None = None,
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
    table = as_table(batch, weights, labels, model.n_components)
    model.check_shapes(state.params, table.n_columns)
    return _step(model, algorithm, state, table, n_rows)


@jax.jit
def _step(model: Model, algorithm: Algorithm, state: Any, table: Table, n_rows: Array | None) -> tuple[Any, Info]:
    request = algorithm.request(model, state)._replace(minibatch=None)
    if request.focus is not None and n_rows is not None:
        raise ValueError("sparse_em and lazy_em need all rows in every step, so they take no n_rows.")
    q, _ = serve(model, request, table, None, nothing_gathered(request, table))
    return algorithm.update(model, state, q if n_rows is None else q.times(n_rows / table.n_rows))
