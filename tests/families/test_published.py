"""Default fits of public data, against the figures of mixtools, mclust, poLCA and others."""

import jax
import numpy as np
import pytest

import jaxem
from tests.reference import mixture, public_data

pytestmark = pytest.mark.slow


def assert_reaches(result, published):
    assert result.status < jaxem.Status.COLLAPSED
    assert result.log_likelihood > published - 0.01


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("carcinoma", [-317.2568, -293.705, -289.2858]),
        ("values", [-504.4677, -503.3011]),
        ("gss82", [-2783.268, -2754.545, -2746.621]),
        ("election", [-17344.92, -16714.66]),
    ],
)
def test_latent_classes(name, published):
    x = public_data(f"{name}.csv").dropna() - 1
    family = jaxem.Categorical((x.max() + 1).astype(int))
    selection = jaxem.select([jaxem.Mixture(family, 2 + k) for k in range(len(published))], x)
    for candidate, figure in zip(selection.candidates, published, strict=True):
        assert_reaches(candidate.result, figure)


def test_poissons():
    deaths = public_data("hasselblad_deaths.csv")
    result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), 2), deaths.deaths, weights=deaths.days)
    assert_reaches(result, -1989.946)
    np.testing.assert_allclose(np.sort(np.ravel(result.params.components.rate)), [1.2561, 2.6634], atol=0.02)
    assert_reaches(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), 3), public_data("earthquakes.csv").iloc[:, -1]), -356.8489)


@pytest.mark.parametrize(("name", "published"), [("co2_gnp", -66.93977), ("tone", 141.1984)])
def test_regressions(name, published):
    x, y = public_data(f"{name}.csv").iloc[:, :2].to_numpy().T
    for seed in range(5):
        assert_reaches(jaxem.fit(jaxem.Mixture(jaxem.LinearRegression(), 2), (x, y), jax.random.key(seed)), published)


def test_missing_values():
    mean, covariance = jaxem.fit(mixture("full", 1), public_data("airquality.csv").iloc[:, :4]).params.components
    np.testing.assert_allclose(mean[0], [41.871173, 184.846806, 9.957516, 77.882353], rtol=1e-4)
    np.testing.assert_allclose(np.diagonal(covariance[0]), [1044.0186, 8090.7017, 12.33042, 89.00577], rtol=1e-4)
