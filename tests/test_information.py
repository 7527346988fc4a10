import jax
import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad

import jaxem
from jaxem import information
from tests.reference import blobs, rough_start


def test_discrete_distributions():
    p, q = [1 / 2, 1 / 4, 1 / 8, 1 / 8], [1 / 8, 1 / 8, 1 / 4, 1 / 2]
    assert information.entropy(p, unit="bits") == pytest.approx(1.75)
    assert information.cross_entropy(p, q, unit="bits") == pytest.approx(2.625)
    np.testing.assert_allclose(information.kl_divergence([p, q], q), [stats.entropy(p, q), 0], atol=1e-6)
    assert information.kl_divergence([1, 0], [1, 0]) == 0
    assert information.kl_divergence([0.5, 0.5], [1, 0]) == np.inf
    with pytest.raises(ValueError, match="sum to 1"):
        information.entropy([3, 1])
    with pytest.raises(ValueError, match="Unknown unit"):
        information.entropy(p, unit="bans")


def test_bernoullis():
    p = np.array([0, 0.3, 1])
    np.testing.assert_allclose(information.bernoulli_entropy(p), stats.bernoulli(p).entropy(), rtol=1e-6)
    assert information.bernoulli_kl_divergence(0.3, 0.6) == pytest.approx(stats.entropy([0.3, 0.7], [0.6, 0.4]), 1e-5)
    assert information.bernoulli_cross_entropy(0.3, 0.5, unit="bits") == pytest.approx(1)


def test_normals():
    fitted = rough_start("full", *blobs())
    p, q = (stats.multivariate_normal(fitted.means[k], fitted.matrices[k]) for k in (0, 1))
    grid = np.stack(np.meshgrid(*[np.linspace(-20, 20, 401)] * 2), -1)
    cross = -0.01 * np.sum(p.pdf(grid) * q.logpdf(grid))
    pair = (p.mean, p.cov), (q.mean, q.cov)
    np.testing.assert_allclose(information.normal_entropy(fitted.matrices)[:2], [p.entropy(), q.entropy()], rtol=1e-6)
    assert information.normal_cross_entropy(*pair) == pytest.approx(cross, 1e-5)
    assert information.normal_kl_divergence(*pair) == pytest.approx(cross - p.entropy(), 1e-5)


def test_sampling_between_mixtures_matches_quadrature():
    x, labels = blobs(n_columns=1)
    p, q = rough_start("full", x, labels, blur=0), rough_start("tied", x + 1, labels)

    def expected(function):
        return quad(lambda x: np.exp(p.log_prob([x])[0]) * function([x])[0], -10, 15)[0]

    first, second, key = (p.model, p.params), (q.model, q.params), jax.random.key(0)
    for (value, error), truth in [
        (information.sampled_entropy(first, key), -expected(p.log_prob)),
        (information.sampled_kl_divergence(first, second, key), expected(p.log_prob) - expected(q.log_prob)),
    ]:
        assert abs(value - truth) < 4 * error < 0.01


def test_decomposition_of_the_likelihood():
    x, labels = blobs()
    fitted, q = rough_start("tied", x, labels), np.random.default_rng(0).dirichlet([1, 1, 1], 300)
    parts = information.decompose(fitted.model, fitted.params, jaxem.expectation(fitted.model, x, q), x)
    terms = fitted.log_prob(x), q * fitted.log_joints(x), stats.entropy(q.T), stats.entropy(q.T, fitted.posterior(x).T)
    np.testing.assert_allclose(parts, [each.sum() for each in terms], rtol=1e-5)
    with pytest.raises(ValueError, match="row 0 are not probabilities"):
        jaxem.expectation(fitted.model, x, 2 * q)
