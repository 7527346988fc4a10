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
from jaxem.core.expectation import elbo as bound_from_statistics
from jaxem.core.model import Model
from jaxem.core.numbers import float_type
from jaxem.core.rules import Given, Rule, Soft
from jaxem.data.dataset import Dataset, place
from jaxem.data.feed import Feed, receive
from jaxem.data.focus import focusable, nothing_gathered
from jaxem.data.input import Input
from jaxem.data.intake import take_in
from jaxem.data.passes import serve
from jaxem.data.sampling import as_points, draw_sample
from jaxem.data.survey import survey_of
from jaxem.fitting.loop import is_finite
from jaxem.fitting.problem import sample_size
from jaxem.fitting.programs import program


@program()
def _sums(model: Model, params: Any, data: Dataset, rule: Rule, key: Array | None) -> Any:
    return data.expect(model, params, rule, key)[:3]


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

    Examples:
        >>> model, params, x = example
        >>> q = jaxem.e_step(model, params, x)
        >>> q.statistics.counts.round().tolist()
        [100.0, 100.0]
    """
    return expect(model, params, receive(model, data, weights, labels), rule, key)


def expect(
    model: Model, params: Any, source: Input | Feed | Dataset, rule: Rule, key: Array | None = None
) -> Expectation:
    def on(data: Dataset) -> Expectation:
        checked = model.check_shapes(params, data.n_columns)
        return Expectation.of(_sums(model, checked, data, rule, key), checked)

    if not isinstance(source, Feed):
        return on(place(model, source) if isinstance(source, Input) else source)
    if trees.is_traced((model, params, rule, key)):
        raise ValueError("A Stream is read by the host, so it cannot be used under jit, vmap or grad.")
    sums = source.total(lambda data: on(data)[:3])
    if sums is None:
        raise ValueError("All weights are zero.")
    return Expectation.of(jax.device_put(sums), model.check_shapes(params, None))


def elbo(model: Model, params: Any, q: Expectation, data: Any = None, **options: Any) -> Array:
    """E_q[log p(x, z | params)] + H(q) + log p(params): the one function that every algorithm climbs.

    A model without statistics, such as a mixture of `Density`, needs the `data` again, and the `options` that `e_step`
    had. Others do not read them.

    Examples:
        >>> model, params, x = example
        >>> q = jaxem.e_step(model, params, x)
        >>> bool(jaxem.elbo(model, jaxem.m_step(model, q), q) >= jaxem.elbo(model, params, q))
        True
    """
    params = model.check_shapes(params, None)
    if trees.identical(params, q.params):
        return bound_from_statistics(model, q.params, q)
    if model.has_statistics:
        return bound_from_statistics(model, params, q)
    if data is None:
        raise ValueError("This model has no finite statistics, so its elbo needs the data that q was taken on.")
    trial = model.on_trial(params)
    there = trial.expected_log_joint(params, e_step(trial, q.params, data, **options))
    return q.bound + (there - model.expected_log_joint(q.params, q)) + model.log_prior(params)


def expectation(model: Model, data: Any, responsibilities: Any, *, weights: Any = None) -> Expectation:
    """The expectation under a q of your own: `responsibilities` has shape (rows, components), and its rows sum to 1.

    Examples:
        >>> model, _, x = example
        >>> q = jaxem.expectation(model, x, [[1, 0]] * 100 + [[0, 1]] * 100)
        >>> jaxem.m_step(model, q).components.mean.round().tolist()
        [[0.0, 0.0], [4.0, 4.0]]
    """
    rows, given = take_in(model, data, weights), jnp.asarray(responsibilities, float_type())
    if model.sequential or not model.has_statistics:
        raise TypeError("expectation needs a mixture whose family has statistics.")
    check_shape("responsibilities", given, (rows.n_rows, model.n_components), "the data's rows and the components")
    if not trees.is_traced(given):
        values = np.asarray(given)
        bad = ~((values >= 0).all(1) & (np.abs(values.sum(1) - 1) < 1e-3))
        if bad.any():
            raise ValueError(f"The responsibilities of row {bad.argmax()} are not probabilities that sum to 1.")
    return _expect_given(model, place(model, rows), given)


@jax.jit
def _expect_given(model: Model, data: Dataset, responsibilities: Array) -> Expectation:
    # Any parameters would do to measure q about, but the nearer they are to its optimum, the fewer digits are lost.
    size, rule, still = sample_size(model, data.n_columns), Given(responsibilities), lax.stop_gradient(data)
    points = as_points(draw_sample(still, size), size)
    points, data = points.aside(responsibilities.argmax(1)[points.block().numbers]), data.changed(seldom=True)
    rough = model.adapt(points.block(), survey_of(still)).seed(points, points.block())
    near = model.maximize(data.expect(model, rough, rule))
    return data.expect(model, lax.stop_gradient(trees.blend(near, rough, 1e-3)), rule)


def m_step(model: Model, q: Expectation, *, fixed: Any = None) -> Any:
    """The parameters that maximize the ELBO for `q`. Those that `fixed` names stay as they were in the E step.

    Examples:
        >>> model, params, x = example
        >>> jaxem.m_step(model, jaxem.e_step(model, params, x)).components.mean.shape
        (2, 2)
    """
    return _maximize(model.holding(q.params, fixed), q)


@jax.jit
def _maximize(model: Model, q: Expectation) -> Any:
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

    `n_rows` is the size of the data that a minibatch stands for. It scales `info.objective` and the statistics. A step
    that would not be finite leaves the state as it was, and has an objective of NaN.

    Examples:
        >>> model, params, x = example
        >>> algorithm = jaxem.stepwise_em()
        >>> state = algorithm.init(model, params, jax.random.key(0))
        >>> def body(state, batch):
        ...     return jaxem.step(model, algorithm, state, batch, n_rows=200)
        >>> state, infos = jax.lax.scan(body, state, x.reshape(4, 50, 2))
        >>> infos.objective.shape
        (4,)
    """
    if not hasattr(state, "params"):
        raise TypeError(f"state must come from algorithm.init(model, params, key), and not be {type(state).__name__}.")
    data = place(model, take_in(model, batch, weights, labels))
    model.check_shapes(state.params, data.n_columns)
    return advance_on(model, algorithm, state, data, None if n_rows is None else n_rows / data.n_rows)


@jax.jit
def advance_on(model: Model, algorithm: Algorithm, state: Any, data: Dataset, factor: Any) -> tuple[Any, Info]:
    """One step on all of `data`, which stands for `factor` times as many rows."""
    request = algorithm.request(model, state)._replace(minibatch=None)
    if request.focus is not None and factor is not None:
        raise ValueError("sparse_em and lazy_em need all rows in every step, so they take no n_rows.")
    data = focusable(request, data)
    q, _ = serve(model, request, data, None, nothing_gathered(request, data))
    moved, info = algorithm.update(model, state, q if factor is None else q.times(factor))
    finite = is_finite(moved, info)
    return trees.select(finite, moved, state), info._replace(objective=jnp.where(finite, info.objective, jnp.nan))
