"""Fits on a real card, on both paths."""

from unittest import mock

import jax
import numpy as np
import optax
import pytest

import jaxem
from jaxem.kernels.fused import choice
from tests.cuda.cards import needs_hopper
from tests.reference import COVARIANCES, blobs, mixture, rough_start

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a CUDA card")]

THREE_STEPS = {"tol": 0, "max_passes": 3}


@pytest.fixture(autouse=True, scope="module", params=["xla", pytest.param("fused", marks=needs_hopper)])
def path(request):
    jax.clear_caches()
    with mock.patch.object(choice, "requested", lambda: request.param == "fused"):
        yield
    jax.clear_caches()


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("spread", [2.0, 300.0])
def test_batch_em_follows_float64(covariance, spread):
    x, labels = blobs(300_000, 16, 8, spread)
    reference = start = rough_start(covariance, x, labels, blur=0)
    for _ in range(3):
        reference = reference.step(x)
    result = jaxem.fit(start.model, x, algorithm=jaxem.batch_em(), init=start.params, **THREE_STEPS)
    reference.assert_matches(result.params, 1e-3)
    np.testing.assert_allclose(result.log_likelihood, reference.log_prob(x).sum(), rtol=1e-6)


@pytest.mark.parametrize("distance", [20, 40, 10_000])
def test_variances_hold_to_a_thousandth_up_to_the_kernels_limit_and_past_it(distance):
    groups = np.arange(100_000) % 2
    x = np.float32(np.random.default_rng(0).normal(size=(100_000, 8)) + distance * np.outer(groups, np.eye(8)[0]))
    start, weights = rough_start("diag", x, groups, blur=0), np.full(len(x), 1 / 3)
    q = jaxem.e_step(start.model, start.params, x, weights=weights)
    start.step(x).assert_matches(jaxem.m_step(start.model, q), 1e-3)


def test_thirty_million_rows_lose_nothing():
    x, labels = blobs(3000, 8, 2, spread=8)
    start = rough_start("diag", x, labels, blur=0.01)
    q = jaxem.e_step(start.model, start.params, np.tile(np.float32(x), (10_000, 1)))
    np.testing.assert_allclose(q.bound, 10_000 * start.log_prob(x).sum(), rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (jaxem.KMeans(4), {"algorithm": jaxem.hard_em()}),
        (mixture("diag", 4), {"algorithm": jaxem.stepwise_em(16384)}),
        (mixture("diag", 4), {"algorithm": jaxem.generalized_em(optax.sgd(0.1))}),
        (jaxem.Mixture(jaxem.Categorical(4), 4), {"algorithm": jaxem.batch_em()}),
        (jaxem.Mixture(jaxem.Poisson(), 4), {"algorithm": jaxem.batch_em()}),
        (jaxem.HMM(jaxem.Gaussian("diag"), 4), {"algorithm": jaxem.batch_em()}),
    ],
    ids=["k-means", "stepwise", "generalized", "categorical", "poisson", "hmm"],
)
def test_the_card_agrees_with_the_cpu(model, options):
    x, _ = blobs(100_000, 8, 4)
    x = x if model.support().continuous else np.clip(np.round(x), 0, 3)
    with jax.default_device(jax.devices("cpu")[0]):
        start = jax.device_get(jaxem.init_params(model, x))
        expected = float(jaxem.fit(model, x, init=start, **options, **THREE_STEPS).objective)
    assert float(jaxem.fit(model, x, init=start, **options, **THREE_STEPS).objective) == pytest.approx(expected, 1e-5)


def test_a_default_fit_converges_on_the_groups():
    x, labels = blobs(200_000, 8, 8, spread=4)
    truth = rough_start("full", x, labels, blur=0)
    result = jaxem.fit(truth.model, x)
    assert result.converged and result.log_likelihood > truth.log_prob(x).sum() - 1e-4 * len(x)
