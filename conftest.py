import jax
import numpy as np
import pytest

import jaxem

jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the tests marked slow as well")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")


@pytest.fixture(autouse=True)
def docstring_names(doctest_namespace):
    """What the docstrings' examples start from: two groups of 100 rows, about (0, 0) and (4, 4)."""
    noise = np.random.default_rng(0).normal(size=(100, 2))
    noise += 0.01 - noise.mean(0)
    x = np.concatenate([noise, 4 + noise]).astype(np.float32)
    components = jaxem.GaussianParams([[0.0, 0.0], [4.0, 4.0]], np.stack([np.eye(2)] * 2))
    params = jaxem.MixtureParams(np.full(2, 0.5), components)
    doctest_namespace.update(jax=jax, jaxem=jaxem, example=(jaxem.Mixture(jaxem.Gaussian(), 2), params, x))


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
