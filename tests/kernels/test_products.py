import re

import jax
import numpy as np
import optax
import pytest

import jaxem
from jaxem.kernels import device
from tests.reference import COVARIANCES, blobs, mixture, rough_start

MODELS = [*(mixture(covariance, 16) for covariance in COVARIANCES), jaxem.KMeans(16)]
ADAM = jaxem.generalized_em(optax.adam(0.1))


@pytest.fixture
def as_if_on_a_gpu(monkeypatch):
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    monkeypatch.setattr(device, "has_bfloat16_cores", lambda: True)
    jax.clear_caches()
    yield
    jax.clear_caches()


def test_cuda_programs_state_the_precision_of_every_product(as_if_on_a_gpu):
    x = jax.ShapeDtypeStruct((1_000_000, 40), np.float32)
    for model, algorithm in [(MODELS[0], None), (MODELS[1], ADAM), *((each, jaxem.batch_em()) for each in MODELS[2:])]:
        traced = jax.jit(jaxem.fit).trace(model, x, algorithm=algorithm)
        products = re.findall(r"stablehlo\.dot_general.*", traced.lower(lowering_platforms=("cuda",)).as_text())
        assert any("num_primitive_operations = 6" in each for each in products)
        assert all("HIGHEST" in each or "num_primitive_operations = 6" in each for each in products)


def test_the_gpu_code_path_gives_the_same_steps(as_if_on_a_gpu):
    for covariance, spread in [("full", 2.5), ("diag", 1e3)]:
        x, labels = blobs(20_000, 4, 4, spread)
        start = rough_start(covariance, x, labels, blur=0)
        start.step(x).assert_matches(jaxem.m_step(start.model, jaxem.e_step(start.model, start.params, x)), 5e-4)


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a CUDA card")
@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("spread", [2.0, 300.0])
def test_the_card_follows_float64(covariance, spread):
    x, labels = blobs(300_000, 16, 8, spread)
    reference = start = rough_start(covariance, x, labels, blur=0)
    for _ in range(3):
        reference = reference.step(x)
    result = jaxem.fit(start.model, x, algorithm=jaxem.batch_em(), init=start.params, tol=0, max_passes=3)
    reference.assert_matches(result.params, 1e-3)
    np.testing.assert_allclose(result.log_likelihood, reference.log_prob(x).sum(), rtol=1e-6)
