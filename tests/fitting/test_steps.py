import jax
import numpy as np
import pytest

import jaxem
from tests.reference import blobs, rough_start

X, LABELS = blobs()
START = rough_start("diag", X, LABELS)
STEPWISE = jaxem.stepwise_em()


@pytest.mark.parametrize("algorithm", [STEPWISE, jaxem.squarem()])
def test_a_first_state_can_be_donated_and_spares_the_start(algorithm):
    start = jax.device_put(START.params)
    state = algorithm.init(START.model, start, jax.random.key(0))
    jax.jit(lambda state: jax.tree.map(lambda leaf: leaf + 1, state), donate_argnums=0)(state)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(state))
    assert not any(leaf.is_deleted() for leaf in jax.tree.leaves(start))


def test_a_batch_with_an_infinity_leaves_the_state_as_it_was():
    state = STEPWISE.init(START.model, START.params, jax.random.key(0))
    after, info = jaxem.step(START.model, STEPWISE, state, np.r_[X[1:], np.inf * X[:1]])
    assert np.isnan(info.objective)
    jax.tree.map(np.testing.assert_array_equal, after, state)


def test_parameters_are_no_state():
    with pytest.raises(TypeError, match=r"algorithm\.init"):
        jaxem.step(START.model, STEPWISE, START.params, X)


def test_expectations_at_different_parameters_do_not_add():
    q = jaxem.e_step(START.model, START.params, X)
    later = jaxem.e_step(START.model, jaxem.m_step(START.model, q), X)
    assert np.isnan(q.plus(later).statistics.counts).all()
    assert q.plus(jaxem.restate(START.model, later, jax.device_get(q.params))).weight == 2 * len(X)
    with pytest.raises(TypeError, match="plus"):
        q + q


@pytest.mark.parametrize(
    ("size", "seed", "message"),
    [
        (jaxem.static(default=50), None, "request a Minibatch"),
        (50, 0, "static"),
        (jaxem.static(default=50), 0.5, "integers"),
    ],
)
def test_an_algorithm_that_would_miscount_its_passes_is_refused(size, seed, message):
    @jaxem.pytree
    class Careless(jaxem.Algorithm):
        batch_size: int = size

        def init(self, model, params, key, n_rows=None):
            return jaxem.batch_em().init(model, params, key)

        def request(self, model, state):
            return jaxem.Request(state.params, minibatch=None if seed is None else jaxem.Minibatch(0, seed))

        def update(self, model, state, q):
            return state, jaxem.Info(q.bound)

    with pytest.raises((TypeError, ValueError), match=message):
        jaxem.fit(START.model, X, algorithm=Careless(), init=START.params)
