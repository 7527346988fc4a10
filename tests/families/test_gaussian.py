import itertools

import jax
import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

import jaxem
from tests.reference import COVARIANCES, blobs, from_params, maximize, mixture, rough_start


def em_step(model, params, x):
    return jaxem.m_step(model, jaxem.e_step(model, params, x))


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_follows_numpy_iteration_by_iteration(covariance, x64):
    x, labels = blobs()
    reference = rough_start(covariance, x, labels)
    results = jaxem.iterate(reference.model, x, algorithm=jaxem.batch_em(), init=reference.params, tol=0, max_passes=8)
    likelihoods = [reference.log_prob(x).sum()]
    for result in results:
        reference = reference.step(x)
        reference.assert_matches(result.params, 1e-11)
        likelihoods.append(reference.log_prob(x).sum())
        np.testing.assert_allclose(result.log_likelihood, likelihoods[-1], rtol=1e-12)
    np.testing.assert_allclose(result.history.objective[:8], likelihoods[:8], rtol=1e-12)
    assert len(likelihoods) == 9


@pytest.mark.parametrize(
    ("covariance", "n_columns"), [*itertools.product(COVARIANCES, [4, 33]), ("full", 3), ("tied", 2)]
)
def test_large_passes_are_right_in_float32_near_and_far(covariance, n_columns):
    for spread, tolerance in [(1.5, 1e-4), (10, 5e-4), (300, 5e-4)]:
        x, labels = blobs(20_011, n_columns, 5, spread)
        start = rough_start(covariance, x, labels, blur=0)
        q = jaxem.e_step(start.model, start.params, x)
        start.step(x).assert_matches(jaxem.m_step(start.model, q), tolerance)
        np.testing.assert_allclose(q.bound, start.log_prob(x).sum(), rtol=1e-5)


def test_a_few_tight_components_among_many_are_centered_alone():
    rng = np.random.default_rng(0)
    labels = rng.integers(32, size=70_000)
    deviations = np.where(np.arange(32) < 2, 1e-3, 1)[labels, None]
    x = (rng.normal(0, 2, (32, 16))[labels] + deviations * rng.normal(size=(70_000, 16))).astype(np.float32)
    start = maximize("diag", x, np.eye(32)[labels])
    start.step(x).assert_matches(em_step(start.model, start.params, x), 5e-4)


@pytest.mark.parametrize("covariance", ["full", "tied"])
def test_a_thin_tilted_covariance_keeps_its_thin_direction(covariance):
    along, across = np.random.default_rng(0).normal(size=(2, 70_000)) * [[1], [1e-4]]
    x = np.column_stack([along + across, along - across]).astype(np.float32)
    labels = np.arange(70_000) % 2
    x += np.float32(10) * labels[:, None]
    params = jaxem.init_params(mixture(covariance, 2), x)
    for _ in range(6):
        params = em_step(mixture(covariance, 2), params, x)
    thin = np.square(np.array([1.0, -1.0]) @ np.asarray(params.components.spread, float)).sum(-1)
    np.testing.assert_allclose(thin, np.var(x[:, 0].astype(float) - x[:, 1]), rtol=0.02)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_reg_covar_agrees_with_scikit_learn(covariance, x64):
    x, labels = blobs()
    start = rough_start(covariance, x, labels)
    precisions = np.linalg.inv(start.packed) if covariance in ("full", "tied") else 1 / start.packed
    options = {"weights_init": start.weights, "means_init": start.means, "precisions_init": precisions}
    theirs = GaussianMixture(3, covariance_type=covariance, reg_covar=0.3, max_iter=1, warm_start=True, **options)
    with pytest.warns(match="did not converge"):
        theirs.fit(x)
    ours = em_step(jaxem.Mixture(jaxem.Gaussian(covariance, reg_covar=0.3), 3), start.params, x)
    np.testing.assert_allclose(ours.components.covariance, theirs.covariances_, rtol=1e-10)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_samples_have_the_parameters(covariance):
    truth = rough_start(covariance, *blobs())
    x, z = jaxem.sample(truth.model, truth.params, jax.random.key(0), 60_000)
    truth.assert_matches(maximize(covariance, x, np.eye(3)[np.asarray(z)]).params, 0.04)


@pytest.mark.parametrize("covariance", ["tied", "diag"])
def test_square_covariances_keep_their_meaning_through_a_scan(covariance):
    x, labels = blobs(n_components=2)
    start = rough_start(covariance, x, labels)
    params = jax.lax.fori_loop(0, 2, lambda _, params: em_step(start.model, params, x), start.params)
    start.step(x).step(x).assert_matches(params, 1e-5)


def test_one_component_in_one_column_is_the_same_for_every_type():
    x = blobs(n_columns=1)[0]
    for covariance in COVARIANCES:
        start = rough_start(covariance, x + 1, np.zeros(300, int))
        fitted = from_params(covariance, em_step(start.model, start.params, x))
        np.testing.assert_allclose(fitted.log_prob(x).sum(), -150 * np.log(2 * np.pi * np.e * x.var()), rtol=1e-6)


def test_replacing_the_covariance_replaces_its_factor():
    params = jaxem.GaussianParams(np.zeros((1, 2)), np.eye(2)[None])._replace(covariance=4 * np.eye(2)[None])
    np.testing.assert_array_equal(params.spread, 2 * np.eye(2)[None])
    with pytest.raises(AttributeError):
        params.mean = 0
