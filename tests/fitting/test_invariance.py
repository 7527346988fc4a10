"""From the same start, a fit does not depend on how the same problem is presented."""

import jax
import numpy as np
import pytest

import jaxem
from jaxem.data.dataset import place
from jaxem.data.intake import take_in
from tests.families.table import FAMILIES

SEEDS = range(4)
N_ROWS = 301
NAMES = [
    name if name in ("full", "categorical") else pytest.param(name, marks=pytest.mark.slow)
    for name in ("full", "tied", "diag", "categorical", "poisson", "gamma", "student", "factors", "HMM", "KMeans")
]


def problem(name, seed):
    """A model, a random start, rows and weights."""
    case, rng = FAMILIES.get(name, FAMILIES["diag"]), np.random.default_rng(seed)
    x = case.draw(4 * N_ROWS)[rng.permutation(4 * N_ROWS)].astype(np.float32)
    model, params, weights = case.model, case.params, rng.uniform(0.1, 2, N_ROWS)
    if name == "HMM":
        model, params = (
            jaxem.HMM(case.family, 2),
            jaxem.HMMParams([0.5, 0.5], [[0.7, 0.3], [0.4, 0.6]], case.components),
        )
    if name == "KMeans":
        model, params = jaxem.KMeans(2), jaxem.KMeansParams(case.components.mean)
    start = perturbed(model, model.check_shapes(params, None), jax.random.key(seed))
    return model, start, x.reshape(N_ROWS, 4, -1) if name == "HMM" else x[:N_ROWS], weights


@jax.jit
def perturbed(model, params, key):
    return model.perturbed(params, key, 0.2)


def fitted(model, start, x, weights):
    return jaxem.fit(model, x, algorithm=jaxem.batch_em(), init=start, weights=weights, tol=0, max_passes=5)


def assert_close(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("name", NAMES)
def test_row_order_and_relabelling(name):
    for seed in SEEDS:
        model, start, x, weights = problem(name, seed)
        order, swap = np.random.default_rng(seed).permutation(N_ROWS), np.array([1, 0])
        expected = fitted(model, start, x, weights)
        assert_close(fitted(model, start, x[order], weights[order])[:2], expected[:2])
        swapped = fitted(model, model.take(start, swap), x, weights)
        assert_close((model.take(swapped.params, swap), swapped.log_likelihood), expected[:2])


@pytest.mark.parametrize("name", NAMES)
def test_block_size(name, monkeypatch):
    def step(most_rows):
        def compiled_anew(model, start, x, weights):
            data = place(model, take_in(model, x, weights))
            q = data.expect(model, start, jaxem.Soft())
            return model.maximize(q), q.bound

        monkeypatch.setattr("jaxem.kernels.device.block_rows", lambda width: most_rows)
        program = jax.jit(compiled_anew)
        return [program(*problem(name, seed)) for seed in SEEDS]

    assert_close(step(3), step(N_ROWS))


@pytest.mark.parametrize("name", NAMES[:3] + NAMES[5:8])
def test_column_units(name):
    for seed in SEEDS:
        model, start, x, weights = problem(name, seed)
        units = 10 ** np.random.default_rng(seed).uniform(-5, 5, 4)
        expected = fitted(model, start, x, weights)
        found = fitted(model, start._replace(components=rescaled(start.components, units)), x * units, weights)
        assert_close(found.log_likelihood + weights.sum() * np.log(units).sum(), expected.log_likelihood)
        assert_close(found.params._replace(components=rescaled(found.params.components, 1 / units)), expected.params)


def rescaled(components, units):
    def spread(matrices, stored):
        dense = stored.factored or matrices.shape == (4, 4)
        return np.asarray(matrices, float) * (np.outer(units, units) if dense else units**2)

    fields = [np.asarray(each, float) for each in components]
    match components:
        case jaxem.GammaParams():
            return jaxem.GammaParams(fields[0], fields[1] / units)
        case jaxem.FactorAnalyzerParams():
            return jaxem.FactorAnalyzerParams(fields[0] * units, fields[1] * units[:, None], fields[2] * units**2)
        case jaxem.StudentTParams():
            return jaxem.StudentTParams(fields[0] * units, spread(fields[1], components.normal), fields[2])
    scaled = jaxem.GaussianParams(fields[0] * units, spread(fields[1], components))
    return jaxem.Gaussian("tied").canonical(scaled) if fields[1].shape == (4, 4) else scaled
