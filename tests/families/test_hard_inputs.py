"""Inputs that break EM libraries, for the families that are not plain Gaussians. All under default settings."""

import jax
import numpy as np
import pytest

import jaxem
from jaxem import Status
from tests.reference import same_partition

GROUPS = np.repeat([0, 1], 500)
NOISE = np.random.default_rng(0).normal(size=(1000, 3))
GAPS = np.where(np.random.default_rng(1).uniform(size=(1000, 3)) < [0, 0.1, 0.1], np.nan, 0)


def fit(family, data):
    model = jaxem.Mixture(family, 2)
    result = jaxem.fit(model, data, max_passes=500)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((result.params, result.log_likelihood)))
    return result, np.asarray(jaxem.predict(model, result.params, data))


@pytest.mark.slow
@pytest.mark.large
@pytest.mark.parametrize(
    ("family", "gaps", "variances"),
    [
        (jaxem.Gaussian(), GAPS, lambda p: p.covariance[:, 0, 0]),
        (jaxem.StudentT(), 0, lambda p: p.scale[:, 0, 0] * p.dof / (p.dof - 2)),
        (jaxem.FactorAnalyzer(1), 0, lambda p: p.noise[:, 0] + p.loadings[:, 0, 0] ** 2),
        (jaxem.Gamma(), GAPS, lambda p: p.shape[:, 0] / p.rate[:, 0] / p.rate[:, 0]),
    ],
)
def test_units_offsets_and_redundant_columns(family, gaps, variances):
    x = 1000 + NOISE + 10_000 * GROUPS[:, None] + gaps
    for unit in (1, 1e-6, 1e10):
        result, labels = fit(family, unit * x)
        assert result.status == Status.CONVERGED
        assert same_partition(labels, GROUPS)
        found = np.asarray(variances(result.params.components), float)[labels[[0, -1]]] / unit**2
        np.testing.assert_allclose(found, x[:, 0].reshape(2, -1).var(1), rtol=5e-3)
    x = 100 + NOISE + 12 * GROUPS[:, None] + gaps
    for last in (7.3 + 0 * x[:, 2], x[:, 0] + 0 * x[:, 2]):
        assert same_partition(fit(family, np.column_stack([x[:, :2], last]))[1], GROUPS)
    far = jaxem.posterior(jaxem.Mixture(family, 2), result.params, x + 1e5)
    np.testing.assert_allclose(far.sum(1), 1, rtol=1e-6)


@pytest.mark.slow
def test_regressions():
    family, x = jaxem.LinearRegression(), NOISE[:, :2]
    y = np.where(GROUPS, 3 * x[:, 0] + 20, -x[:, 0]) + 0.1 * NOISE[:, 2]
    for changed in (x, x + 1e4, x * [1e-6, 1e10], np.c_[x[:, 0], x[:, 0]], np.c_[x[:, 0], 0 * y + 7.3]):
        result, labels = fit(family, (changed, y))
        assert result.status == Status.CONVERGED
        assert same_partition(labels, GROUPS)
        np.testing.assert_allclose(result.params.components.variance, 0.01, rtol=0.15)
    assert same_partition(fit(family, (x, np.where(GROUPS, y, 2.5)))[1], GROUPS)


@pytest.mark.parametrize("family", [jaxem.StudentT(), jaxem.Gamma()])
def test_too_few_distinct_rows(family):
    with pytest.raises(ValueError, match="only 9 distinct"):
        jaxem.fit(jaxem.Mixture(family, 10), 1.0 + np.arange(17) % 9)


def test_a_frequency_table_gives_the_fit_of_its_rows():
    rng, model = np.random.default_rng(0), jaxem.Mixture(jaxem.Categorical([3, 2, 2, 3]), 2)
    x = rng.integers([3, 2, 2, 3], size=(300, 4))
    (table, counts), start = np.unique(x, axis=0, return_counts=True), jaxem.init_params(model, x)
    options = {"init": start, "algorithm": jaxem.batch_em(), "tol": 0, "max_passes": 20}
    rows, counted = jaxem.fit(model, x, **options), jaxem.fit(model, table, weights=counts, **options)
    np.testing.assert_allclose(counted.params.components.probs, rows.params.components.probs, atol=1e-5)
    np.testing.assert_allclose(
        jaxem.bic(model, counted.params, table, weights=counts), jaxem.bic(model, rows.params, x), rtol=1e-6
    )
    assert jaxem.n_parameters(model, start) == 13
