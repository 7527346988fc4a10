"""Whole fits. Each compiles a loop of its own, so most are slow."""

import jax
import numpy as np
import optax
import pytest
from hmmlearn import hmm

import jaxem
from tests.hmm_reference import DENSE, LEFT_TO_RIGHT
from tests.reference import as_table, public_data

MODEL = jaxem.HMM(jaxem.Gaussian("diag"), 3)
EMISSIONS = jaxem.GaussianParams(np.array([[0.0], [3.0], [6.0]]), np.ones((3, 1)))
TRUTH = DENSE.params._replace(emissions=EMISSIONS)


def draw(chain, seed=0):
    paths = np.stack([chain.draw(20, seed)[1] for seed in range(100)])
    return (3.0 * paths + np.random.default_rng(seed).normal(size=paths.shape))[:, :, None].astype(np.float32)


def peer(params, **options):
    model = hmm.GaussianHMM(len(params.initial), covars_prior=0, init_params="", **options)
    fields = *params[:2], params.emissions.mean, params.emissions.covariance
    model.startprob_, model.transmat_, model.means_, model.covars_ = (np.array(each, float) for each in fields)
    return model


def optimum(params, x):
    data = x.reshape(-1, 1), [x.shape[1]] * len(x)
    return peer(params, n_iter=200, tol=1e-5).fit(*data).score(*data)


@pytest.fixture(scope="module")
def task():
    x = draw(DENSE)
    return x, optimum(TRUTH, x)


@pytest.mark.slow
def test_the_default_fit_finds_the_earthquake_regimes():
    counts = public_data("earthquakes.csv").iloc[:, -1].to_numpy()
    for seed in range(5):
        result = jaxem.fit(jaxem.HMM(jaxem.Poisson(), 3), counts, jax.random.key(seed))
        assert result.converged
        assert result.log_likelihood == pytest.approx(-328.5275, abs=0.01)


def test_restarts_reach_the_optimum(task):
    x, best = task
    result = jaxem.fit(MODEL, x, algorithm=jaxem.batch_em(), restarts=2)
    assert result.converged
    np.testing.assert_allclose(result.restarts.log_likelihood, best, atol=0.01)


ALGORITHMS = {
    "stepwise": jaxem.stepwise_em(batch_size=20),
    "annealed": jaxem.annealed_em(),
    "monte carlo": jaxem.monte_carlo_em(),
    "generalized": jaxem.generalized_em(optax.adam(0.05)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_other_algorithms_reach_it_too(task, name):
    x, best = task
    algorithm = ALGORITHMS[name]
    result = jaxem.fit(MODEL, x, algorithm=algorithm)
    assert result.converged
    assert result.log_likelihood == pytest.approx(best, abs=0.5 if algorithm.noisy else 0.01)


@pytest.mark.slow
def test_a_left_to_right_model_keeps_its_zeros_from_a_flat_start():
    x, flat = draw(LEFT_TO_RIGHT), jaxem.GaussianParams(np.full((3, 1), 4.0), np.full((3, 1), 9.0))
    result = jaxem.fit(MODEL, x, init=LEFT_TO_RIGHT.params._replace(emissions=flat))
    assert result.converged
    np.testing.assert_array_equal(result.params.transitions == 0, LEFT_TO_RIGHT.transitions == 0)
    best = optimum(LEFT_TO_RIGHT.params._replace(emissions=EMISSIONS), x)
    assert result.log_likelihood == pytest.approx(best, abs=0.01)


@pytest.mark.slow
def test_select_finds_the_number_of_states(task):
    x, best = task
    chosen = jaxem.select([MODEL.resized(k) for k in (2, 3, 4)], x, algorithm=jaxem.batch_em())
    assert chosen.model.n_states == 3
    assert chosen.best.score == pytest.approx(-2 * best + 14 * np.log(x.size), abs=0.05)


@pytest.mark.slow
def test_ten_million_steps_lose_no_digits():
    # Each further period of a repeating sequence adds the same to its likelihood, so the reference needs only a few.
    period, reference = draw(DENSE).ravel(), peer(TRUTH)
    two, three = (reference.score(np.tile(period, n)[:, None]) for n in (2, 3))
    n_periods = 10**7 // len(period)
    q = jaxem.e_step(MODEL, TRUTH, np.tile(period, n_periods))
    assert q.bound == pytest.approx(two + (n_periods - 2) * (three - two), rel=1e-6)
    assert q.statistics.transitions.sum() == pytest.approx(10**7 - 1, rel=1e-6)
    assert q.statistics.emissions.counts.sum() == pytest.approx(10**7, rel=1e-6)


@pytest.mark.parametrize(("stay", "status"), [(0.5, jaxem.Status.COINCIDENT), (0.999, jaxem.Status.CONVERGED)])
def test_states_that_emit_nearly_alike_coincide_unless_they_last(stay, status):
    near = jaxem.GaussianParams(np.array([[0.0], [0.15]]), np.ones((2, 1)))
    params = jaxem.HMMParams([0.5, 0.5], [[stay, 1 - stay], [1 - stay, stay]], near)
    model, points = MODEL.resized(2), as_table(np.random.default_rng(0).normal(size=500))
    assert jax.jit(jaxem.HMM.diagnose)(model, model.check_shapes(params, 1), points) == status
