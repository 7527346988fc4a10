import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

import jaxem
from tests.reference import COVARIANCES, blobs, rough_start

pytestmark = pytest.mark.usefixtures("x64")


def test_elbo_is_below_the_likelihood_by_the_kl_divergence_over_all_assignments():
    x, labels = blobs(7, n_components=2, seed=2)
    reference = rough_start("full", x, labels)
    responsibilities = np.random.default_rng(0).dirichlet([1, 1], 7)
    responsibilities[0] = 1, 0
    assignments = np.array(list(itertools.product(range(2), repeat=7)))
    joint = reference.log_joints(x)[np.arange(7), assignments].sum(1)
    q = responsibilities[np.arange(7), assignments].prod(1)
    kl = np.sum(q[q > 0] * (np.log(q[q > 0]) - joint[q > 0] + logsumexp(joint)))

    bound = jaxem.elbo(reference.model, reference.params, jaxem.expectation(reference.model, x, responsibilities))
    assert kl > 1
    np.testing.assert_allclose(bound, logsumexp(joint) - kl, rtol=1e-11)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_elbo_at_other_parameters_and_its_gradient(covariance):
    x, labels = blobs()
    old, new = rough_start(covariance, x, labels), rough_start(covariance, x, labels, blur=0.05)
    model, q = old.model, jaxem.e_step(old.model, old.params, x)
    bound = jax.jit(jax.value_and_grad(lambda params: jaxem.elbo(model, params, q)))

    expected = np.sum(old.posterior(x) * (new.log_joints(x) - np.log(old.posterior(x))))
    np.testing.assert_allclose(bound(new.params)[0], expected, rtol=1e-12)

    of_likelihood = jax.jit(jax.grad(lambda params: jaxem.log_prob(model, params, x).sum()))(old.params)
    for a, b in zip(jax.tree.leaves(bound(old.params)[1]), jax.tree.leaves(of_likelihood), strict=True):
        assert np.abs(b).max() > 1
        np.testing.assert_allclose(a, b, atol=1e-9)
    for leaf in jax.tree.leaves(bound(jaxem.m_step(model, q))[1]):
        np.testing.assert_allclose(leaf, 0, atol=1e-9)


def test_merged_minibatches_equal_one_pass():
    x, labels = blobs()
    weights = np.random.default_rng(0).uniform(size=300)
    start = rough_start("full", x, labels)
    each = jax.vmap(lambda x, weights: jaxem.e_step(start.model, start.params, x, weights=weights))
    merged = jaxem.merge(each(x.reshape(6, 50, 2), weights.reshape(6, 50)))
    np.testing.assert_allclose([merged.bound, merged.weight], [weights @ start.log_prob(x), weights.sum()], rtol=1e-12)
    start.step(x, weights).assert_matches(jaxem.m_step(start.model, merged), 1e-12)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_restating_changes_neither_the_bound_nor_its_maximum(covariance):
    x, labels = blobs()
    old, new = rough_start(covariance, x, labels), rough_start(covariance, x, labels, blur=0.9)
    q = jax.jit(jaxem.restate)(old.model, jaxem.e_step(old.model, old.params, x), new.params)
    np.testing.assert_allclose(jax.jit(jaxem.elbo)(old.model, old.params, q), old.log_prob(x).sum(), rtol=1e-12)
    old.step(x).assert_matches(jaxem.m_step(old.model, q), 1e-11)
