import jax
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import jaxem
from bench.optima import successes
from tests.reference import blobs, mixture, public_data, rough_start


@pytest.mark.parametrize(
    ("columns", "covariance", "n_components", "published"),
    [(["waiting"], "tied", 2, -1034.002), (slice(None), "tied", 3, -1126.326), (slice(None), "full", 2, -1130.264)],
)
def test_old_faithful(columns, covariance, n_components, published):
    x = public_data("faithful.csv").loc[:, columns]
    for seed in range(10):
        result = jaxem.fit(mixture(covariance, n_components), x, jax.random.key(seed))
        assert result.status == jaxem.Status.CONVERGED
        assert result.log_likelihood > published - 0.01


def test_penguins():
    table = public_data("penguins.csv")
    x, model = table.filter(regex="_mm$|_g$").dropna(), mixture("full", 3)
    for seed in range(10):
        result = jaxem.fit(model, x, jax.random.key(seed))
        assert result.status == jaxem.Status.CONVERGED
        assert result.log_likelihood > -5150.6881 - 0.01
        assert adjusted_rand_score(table.species[x.index], jaxem.predict(model, result.params, x)) > 0.95


@pytest.mark.parametrize("kind", ["KMeans", "diag"])
def test_moves_find_every_cluster_of_a_grid(kind):
    labels = np.arange(3600) % 36
    x = 5 * np.column_stack(divmod(labels, 6)) + np.random.default_rng(0).normal(size=(3600, 2))
    assert successes(kind, x, labels, n_seeds=5) == 5


def test_large_data_is_searched_on_a_sample_and_finished_on_all_rows():
    x, labels = blobs(140_000, 2, 4, spread=3)
    reference = rough_start("spherical", x, labels, blur=0)
    for _ in range(15):
        reference = reference.step(x)
    optimum = reference.log_prob(x).mean()
    first, *_, last = jaxem.iterate(reference.model, x, every=0.5)
    assert first.passes == pytest.approx(0.5, abs=0.03)
    assert first.log_likelihood / len(x) > optimum - 1e-3
    assert last.converged
    assert last.log_likelihood / len(x) > optimum - 1e-5


@pytest.mark.parametrize("model", [jaxem.KMeans(3), mixture("diag", 3)])
def test_a_cluster_too_rare_for_the_sample_is_found(model):
    x = blobs(140_000, 2, 2, spread=10)[0]
    x[[11, 5000, 70_001, 90_002, 139_000]] += 1e4
    assert np.bincount(jaxem.predict(model, jaxem.fit(model, x).params, x)).min() == 5
