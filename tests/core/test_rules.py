import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import jaxem
from jaxem.core.rules import argmax
from tests.reference import blobs, maximize, rough_start

X, LABELS = blobs()
START = rough_start("diag", X, LABELS)
JOINTS = START.log_joints(X)


@pytest.mark.parametrize(
    ("rule", "q", "bound"),
    [
        (jaxem.Hard(), np.eye(3)[JOINTS.argmax(1)], JOINTS.max(1).sum()),
        (jaxem.Tempered(2.5), softmax(JOINTS / 2.5, 1), 2.5 * logsumexp(JOINTS / 2.5, 1).sum()),
    ],
)
def test_rule_gives_its_q_and_bound(rule, q, bound):
    found = jaxem.e_step(START.model, START.params, X, rule=rule)
    np.testing.assert_allclose(found.bound, bound, rtol=1e-6)
    maximize("diag", X, q).assert_matches(jaxem.m_step(START.model, found), 1e-5)


def test_draws_have_the_mean_and_variance_of_independent_ones():
    def counts(key):
        return jaxem.e_step(START.model, START.params, X, rule=jaxem.Sampled(4), key=key).statistics.counts

    drawn = np.asarray(jax.vmap(counts)(jax.random.split(jax.random.key(0), 2000)))
    posterior = START.posterior(X)
    variance = (posterior * (1 - posterior)).sum(0) / 4
    assert np.all(np.abs(drawn.mean(0) - posterior.sum(0)) < 4 * np.sqrt(variance / 2000))
    np.testing.assert_allclose(drawn.var(0), variance, rtol=0.12)


def test_drawing_needs_a_key():
    with pytest.raises(ValueError, match="needs a key"):
        jaxem.e_step(START.model, START.params, X, rule=jaxem.Sampled(1))


@pytest.mark.parametrize("length", [5, 100])
def test_argmax_takes_the_first_of_ties(length):
    scores = np.random.default_rng(0).integers(4, size=(length, 50)).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(argmax)(scores), scores.argmax(0))
