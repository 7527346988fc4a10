"""The contract of every algorithm. A new one joins by adding a row."""

import jax
import numpy as np
import optax
import pytest

import jaxem
from tests.reference import blobs, from_params, maximize, rough_start

X, LABELS = blobs(600)
START = rough_start("full", X, LABELS)
MODEL = START.model

# The algorithm, how near batch EM's optimum it lands in nats a row, and whether its objective never falls.
ALGORITHMS = {
    "batch": (jaxem.batch_em(), 1e-6, True),
    "stepwise": (jaxem.stepwise_em(64), 2e-4, False),
    "incremental": (jaxem.incremental_em(64), 1e-6, True),
    "sparse": (jaxem.sparse_em(2), 1e-6, True),
    "lazy": (jaxem.lazy_em(0.3), 1e-6, True),
    "monte carlo": (jaxem.monte_carlo_em(), 1e-3, False),
    "saem": (jaxem.em(jaxem.Sampled(1), jaxem.Stepwise(None)), 1e-3, False),
    "annealed": (jaxem.annealed_em(), 1e-6, False),
    "adam": (jaxem.generalized_em(optax.adam(0.03)), 1e-6, True),
    "reckless sgd": (jaxem.generalized_em(optax.sgd(50.0), steps=2), 1e-6, True),
    "l-bfgs": (jaxem.generalized_em(optax.lbfgs()), 1e-6, True),
    "minibatch adam": (jaxem.generalized_em(optax.adam(0.01), 64), 2e-4, False),
    "squarem": (jaxem.squarem(), 1e-6, True),
}


@pytest.fixture(scope="module")
def optimum():
    reference = START
    for _ in range(300):
        reference = reference.step(X)
    return reference.log_prob(X).mean()


def objectives(result):
    values = np.asarray(result.history.objective)
    return values[~np.isnan(values)]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_reaches_the_optimum_from_vmapped_restarts_on_sorted_rows(name, optimum):
    algorithm, tolerance, ascends = ALGORITHMS[name]
    result = jaxem.fit(MODEL, X, algorithm=algorithm, init=START.params, restarts=2)
    assert result.status == jaxem.Status.CONVERGED
    assert from_params("full", result.params).log_prob(X).mean() > optimum - tolerance
    if ascends:
        early = jaxem.fit(MODEL, X, algorithm=algorithm, init=START.params, restarts=2, tol=0, max_passes=35)
        assert np.diff(objectives(early)).min() > -1e-6 * abs(early.objective)


def run(algorithm, n_steps, start=START):
    """The states and infos of a user's own scan."""

    def body(state, _):
        state, info = jaxem.step(start.model, algorithm, state, X)
        return state, (state.params, info)

    return jax.lax.scan(body, algorithm.init(start.model, start.params, jax.random.key(0), len(X)), length=n_steps)[1]


@pytest.mark.parametrize(
    "algorithm",
    [
        jaxem.stepwise_em(600, step_size=1.0, average=False),
        jaxem.incremental_em(600),
        jaxem.sparse_em(3),
        jaxem.lazy_em(1.0),
        jaxem.annealed_em(1.0),
    ],
)
def test_special_cases_are_batch_em(algorithm, x64):
    params, _ = run(algorithm, 6)
    reference = START
    for step in range(6):
        reference = reference.step(X)
        reference.assert_matches(jax.tree.map(lambda leaf, step=step: leaf[step], params), 1e-10)


@pytest.mark.parametrize("covariance", ["tied", "diag"])
@pytest.mark.parametrize("algorithm", [jaxem.sparse_em(2, refresh_every=6), jaxem.lazy_em(0.2, refresh_every=6)])
def test_frozen_parts_keep_a_rising_bound_that_a_refresh_makes_exact(algorithm, covariance, x64):
    params, info = run(algorithm, 20, rough_start(covariance, X, LABELS))
    before = [from_params(covariance, jax.tree.map(lambda leaf, t=t: leaf[t], params)) for t in range(19)]
    gaps = np.array([each.log_prob(X).sum() for each in before]) - np.asarray(info.objective[1:])
    provisional = np.asarray(info.provisional[1:])
    assert np.diff(info.objective).min() > -1e-9
    assert gaps[provisional].min() > 0
    np.testing.assert_allclose(gaps[~provisional], [0, 0, 0], atol=1e-9)


def test_incremental_em_is_the_table_of_neal_and_hinton(x64):
    algorithm, order = jaxem.incremental_em(100), np.arange(600).reshape(100, 6).T
    state, reference, table = algorithm.init(MODEL, START.params, jax.random.key(0), 600), START, START.posterior(X)
    for step in range(20):
        rows = order[step % 6]
        state, _ = jaxem.step(MODEL, algorithm, state, X[rows], n_rows=600)
        table[rows] = reference.posterior(X[rows])
        reference = maximize("full", X, table) if step >= 5 else reference
        reference.assert_matches(state.params, 1e-10)


def test_incremental_em_does_not_drift_in_float32(optimum):
    result = jaxem.fit(
        MODEL, X, algorithm=ALGORITHMS["incremental"][0], init=START.params, restarts=2, tol=0, max_passes=2000
    )
    assert from_params("full", result.params).log_prob(X).mean() > optimum - 1e-8


@pytest.mark.parametrize(
    "algorithm", [jaxem.hard_em(), jaxem.annealed_em(1.05), jaxem.squarem(jaxem.em(jaxem.Tempered(1.05)))]
)
def test_other_objectives_rise_and_are_reported(algorithm):
    result = jaxem.fit(MODEL, X, algorithm=algorithm, init=START.params)
    joints = from_params("full", result.params).log_joints(X)
    hard = isinstance(algorithm.scoring_rule, jaxem.Hard)
    expected = joints.max(1) if hard else 1.05 * np.logaddexp.reduce(joints / 1.05, 1)
    assert result.converged
    assert np.diff(objectives(result)).min() > -1e-3
    np.testing.assert_allclose([result.objective, objectives(result)[-1]], expected.sum(), rtol=1e-6)


def test_annealing_parts_the_components_that_heat_has_merged(optimum):
    def gap(perturbation):
        algorithm = jaxem.annealed_em(jaxem.Cooling(start=20.0, factor=0.5, hold=30), perturbation)
        return optimum - jaxem.fit(MODEL, X, algorithm=algorithm, init=START.params, restarts=2).log_likelihood / 600

    assert gap(0.1) < 1e-5 < 0.05 < gap(0.0)


def test_steps_too_small_to_climb_have_not_converged():
    result = jaxem.fit(MODEL, X, algorithm=jaxem.generalized_em(optax.sgd(1e-7), 64), init=START.params)
    assert (result.status, result.converged) == (jaxem.Status.STALLED, False)


def test_a_component_survives_minibatches_that_miss_it():
    x = np.concatenate([X[:594], 50 + X[:6]])
    start = rough_start("full", x, np.r_[LABELS[:594] > 0, [2] * 6], blur=0)
    result = jaxem.fit(MODEL, x, algorithm=ALGORITHMS["stepwise"][0], init=start.params, restarts=2)
    np.testing.assert_allclose(result.params.weights[2], 0.01, rtol=0.1)
    np.testing.assert_allclose(result.params.components.mean[2], x[594:].mean(0), atol=0.1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jaxem.stepwise_em(0), "batch_size"),
        (lambda: jaxem.stepwise_em(step_size=1.5), "step_size"),
        (lambda: jaxem.stepwise_em(step_size=jaxem.PowerDecay(offset=0)), "offset"),
        (lambda: jaxem.sparse_em(0), "active"),
        (lambda: jaxem.lazy_em(20), "share of the rows"),
        (lambda: jaxem.monte_carlo_em(0), "draws"),
        (lambda: jaxem.annealed_em(-1.0), "temperature"),
        (lambda: jaxem.generalized_em(optax.adam), "optax optimizer"),
        (lambda: jaxem.squarem(jaxem.stepwise_em()), "smooth function"),
        (lambda: jaxem.squarem(jaxem.hard_em()), "smooth function"),
        (lambda: jaxem.em(e="hard"), "E rule"),
        (lambda: jaxem.em(jaxem.Hard(), jaxem.Sparse()), "only the Soft rule"),
        (lambda: jaxem.em(jaxem.Sampled(), jaxem.Lazy()), "cannot be Sampled"),
        (lambda: jaxem.em(memory=jaxem.Batch(10)), "would forget"),
        (lambda: jaxem.lazy_em().init(MODEL, START.params, jax.random.key(0)), "pass n_rows"),
    ],
)
def test_what_makes_no_sense_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
