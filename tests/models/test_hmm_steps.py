"""M steps: against hmmlearn, and under priors, fixed parameters and degenerate input."""

import jax
import numpy as np
import pytest
from hmmlearn import hmm

import jaxem
from tests.hmm_reference import DENSE, LEFT_TO_RIGHT, MODEL, SHORT, WEIGHTS

LENGTHS = [1, 2, 40, 17, 90]
NONE = [[-1] * len(x) for x in SHORT]


def gaussian(rng, path):
    x, means = path[:, None] * [2.0, -1.0] + rng.normal(size=(len(path), 2)), rng.normal(size=(3, 2))
    peer = hmm.GaussianHMM(3, "full", covars_prior=0, covars_weight=0)
    peer.means_, peer.covars_ = means, np.stack([2 * np.eye(2)] * 3)
    ours = jaxem.Gaussian(), jaxem.GaussianParams(means, np.stack([2 * np.eye(2)] * 3))
    return x, peer, *ours, lambda found: [(found.mean, peer.means_), (found.covariance, peer.covars_)]


def categorical(rng, path):
    x, peer = 8 * path[:, None] + rng.integers(14, size=(len(path), 1)), hmm.CategoricalHMM(3, n_features=30)
    peer.emissionprob_ = rng.dirichlet(np.full(30, 5.0), 3)
    ours = jaxem.Categorical(30), jaxem.CategoricalParams(peer.emissionprob_[:, None])
    return x, peer, *ours, lambda found: [(found.probs[:, 0], peer.emissionprob_)]


def poisson(rng, path):
    x, peer = rng.poisson(DENSE.rates[path, None]), hmm.PoissonHMM(3)
    peer.lambdas_ = np.array([[2.0], [3.0], [5.0]])
    return x, peer, jaxem.Poisson(), jaxem.PoissonParams(peer.lambdas_), lambda found: [(found.rate, peer.lambdas_)]


@pytest.mark.parametrize("case", [gaussian, categorical, poisson])
def test_iterations_match_hmmlearn(case):
    x, peer, family, emissions, pairs = case(np.random.default_rng(0), DENSE.draw(sum(LENGTHS))[1])
    model, params = jaxem.HMM(family, 3), jaxem.HMMParams(DENSE.initial, DENSE.transitions, emissions)
    peer.startprob_, peer.transmat_ = DENSE[:2]
    peer.init_params, peer.n_iter = "", 1
    for _ in range(5):
        q = jaxem.e_step(model, params, jaxem.Sequences.concatenated(x, LENGTHS))
        assert q.bound == pytest.approx(peer.score(x, LENGTHS), rel=1e-5)
        params = jaxem.m_step(model, q)
        peer.fit(x, LENGTHS)
        for ours, theirs in [(params[0], peer.startprob_), (params[1], peer.transmat_), *pairs(params.emissions)]:
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def expect(chain=DENSE, labels=NONE):
    return jaxem.e_step(MODEL, chain.params, SHORT, weights=WEIGHTS, labels=labels)


def shares(counts):
    return counts / counts.sum(-1, keepdims=True)


@pytest.mark.parametrize(("concentration", "first"), [(3.0, 2.0), (1 + 9 * np.eye(3), 0.0)], ids=["number", "matrix"])
@pytest.mark.parametrize("chain", [DENSE, LEFT_TO_RIGHT], ids=["dense", "left to right"])
def test_a_prior_adds_to_the_counts_of_possible_transitions(chain, concentration, first):
    model, q = jaxem.HMM(jaxem.Poisson(), 3, jaxem.DirichletPrior(concentration)), expect(chain)
    initial, transitions, _ = jax.device_get(q.statistics)
    imagined = first * (chain.initial > 0), (concentration - 1) * (chain.transitions > 0)
    new = jaxem.m_step(model, q)
    np.testing.assert_allclose(new.initial, shares(initial + imagined[0]), rtol=1e-5)
    np.testing.assert_allclose(new.transitions, shares(transitions + imagined[1]), rtol=1e-5)
    log_prior = sum(np.sum(n * np.log(p + (p == 0))) for n, p in zip(imagined, chain[:2], strict=True))
    assert jaxem.elbo(model, q.params, q) - q.bound == pytest.approx(log_prior, rel=1e-5)


def test_fixed_entries_stay_and_the_rest_share_what_is_left():
    q = expect()
    new = jaxem.m_step(MODEL, q, fixed={"initial": True, "transitions": np.eye(3), "emissions": [True, False, False]})
    others = shares(q.statistics.transitions * (1 - np.eye(3))) * (1 - np.diag(DENSE.transitions))[:, None]
    np.testing.assert_allclose(new.transitions, others + DENSE.transitions * np.eye(3), rtol=1e-5)
    np.testing.assert_array_equal(new.initial, q.params.initial)
    assert (new.emissions.rate == q.params.emissions.rate).ravel().tolist() == [True, False, False]


def test_a_state_without_steps_leaves_a_model_that_scores_any_path():
    new = jaxem.m_step(MODEL, expect(labels=[[0], [0, 1], [1, 1, 0, 0, 1, 0], [0] * 4]))
    np.testing.assert_allclose(new.transitions.sum(1), 1, rtol=1e-6)
    np.testing.assert_allclose(new.transitions[2], DENSE.transitions[2], rtol=1e-6)
    assert 0 < new.transitions[0, 2] < 1e-9
    assert 0 < new.initial[2] < 1e-9


def test_zeros_are_not_parameters():
    assert [jaxem.n_parameters(MODEL, chain.params) for chain in (DENSE, LEFT_TO_RIGHT)] == [2 + 6 + 3, 2 + 3]
    deviance = -2 * sum(DENSE.enumerated(x).bound for x in SHORT)
    assert jaxem.bic(MODEL, DENSE.params, SHORT) == pytest.approx(deviance + 11 * np.log(13), rel=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"initial": [0.5, 0.5]}, r"initial has shape \(2,\), but 3 states"),
        ({"transitions": np.eye(2)}, r"transitions has shape \(2, 2\)"),
        ({"initial": [0.5, 0.6, -0.1]}, "initial must hold probabilities"),
        ({"transitions": np.diag([1, 0.5, 1])}, "Row 1 of transitions"),
    ],
)
def test_invalid_parameters_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        jaxem.log_prob(MODEL, DENSE.params._replace(**change), SHORT)


def test_a_large_vocabulary_takes_no_array_of_steps_by_words():
    n_steps, n_words = 20_000, 50_000
    model = jaxem.HMM(jaxem.Categorical(n_words), 3)
    params = DENSE.params._replace(emissions=jaxem.CategoricalParams(np.full((3, 1, n_words), 1 / n_words)))
    program = jax.jit(jaxem.e_step).lower(model, params, np.zeros((n_steps // 20, 20, 1), np.int32)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * 3 * 20 * (n_steps + n_words)
