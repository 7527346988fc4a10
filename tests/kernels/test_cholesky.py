import jax
import numpy as np
import pytest

from jaxem.kernels.cholesky import floored_cholesky, invert_lower, narrow


@pytest.mark.parametrize("size", [1, 5, narrow() + 1])
def test_factor_inverse_and_floor(size, x64):
    roots = np.random.default_rng(0).normal(size=(2, 3, size, size + 30))
    matrices, floor = roots @ roots.mT, np.full((2, 3, size), 1e-4)
    factor = jax.jit(jax.vmap(floored_cholesky))
    expected = np.linalg.cholesky(matrices)
    np.testing.assert_allclose(factor(matrices, floor), expected, atol=1e-11)
    np.testing.assert_allclose(jax.vmap(invert_lower)(expected), np.linalg.inv(expected), atol=1e-11)

    matrices[0, 0] = np.outer(roots[0, 0, :, 0], roots[0, 0, :, 0]) * (size > 1)
    floored = np.asarray(factor(matrices, floor))
    assert np.einsum("...ii->...i", floored).min() == pytest.approx(1e-4)
    np.testing.assert_allclose(floored @ floored.mT, matrices, atol=2e-8)
