import re

import jax
import numpy as np
import optax
import pytest

import jaxem
from jaxem.kernels import device
from jaxem.kernels.cholesky import invert_lower
from jaxem.kernels.products import sum_by_group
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


@pytest.mark.slow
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


def test_a_gpu_sums_groups_by_a_product(as_if_on_a_gpu):
    rng = np.random.default_rng(0)
    terms, groups = (np.float32(rng.normal(size=100)), np.float32(rng.normal(size=(100, 3)))), rng.integers(4, size=100)
    for found, each in zip(sum_by_group(terms, groups, 5), terms, strict=True):
        np.testing.assert_allclose(found, [each[groups == k].sum(0) for k in range(5)], atol=1e-5)


@pytest.mark.parametrize("size", [1, 11, 32])
def test_a_gpu_inverts_thin_factors_as_well_as_substitution_does(as_if_on_a_gpu, size):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(3, size, size + 2)) * np.logspace(0, -4, size + 2) * np.logspace(-6, 6, size)[:, None]
    factors = np.float32(np.linalg.cholesky(roots @ roots.mT))
    inverse = np.float64(jax.jit(invert_lower)(factors))
    assert np.all(np.abs(inverse @ factors - np.eye(size)) <= 2e-6 * np.abs(inverse) @ np.abs(factors))
