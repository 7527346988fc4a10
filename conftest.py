import gc
import os
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxem

jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the tests marked slow as well")
    parser.addoption("--optimized", action="store_true", help="compile as users do, which takes over twice as long")


def pytest_configure(config):
    if not config.getoption("--optimized"):
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # For the processes that tests start.
        if jax.__version_info__ < (0, 11):
            os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")
    for_speed = item.path.parent.name == "cuda" or any(item.get_closest_marker(name) for name in ("gpu", "large"))
    jax.config.update("jax_disable_most_optimizations", not (for_speed or item.config.getoption("--optimized")))


def pytest_runtest_teardown():
    # Between tests, and so before jaxem would do it in the middle of one that counts compilations.
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 33_000:
        jax.clear_caches()
        gc.collect()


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
