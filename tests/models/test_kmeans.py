import jax
import numpy as np
import pytest
from sklearn.cluster import KMeans

import jaxem
from jaxem.data.table import Table
from tests.reference import blobs, same_partition


@pytest.mark.parametrize(("n_columns", "n_clusters"), [(2, 5), (6, 40)])
def test_hard_em_follows_lloyd(n_columns, n_clusters, x64):
    x = blobs(5000, n_columns, spread=1.0)[0]
    weights, start = np.random.default_rng(0).uniform(0.5, 2, 5000), x[:: 5000 // n_clusters]
    model, options = jaxem.KMeans(n_clusters), {"weights": weights, "tol": 0, "max_passes": 6}
    for result in jaxem.iterate(model, x, algorithm=jaxem.hard_em(), init=jaxem.KMeansParams(start), **options):
        theirs = KMeans(n_clusters, init=start, max_iter=int(result.passes), tol=0).fit(x, sample_weight=weights)
        np.testing.assert_allclose(result.params.centers, theirs.cluster_centers_, atol=1e-10)
        np.testing.assert_allclose(result.objective, theirs.inertia_, rtol=1e-10)
    np.testing.assert_array_equal(jaxem.predict(model, result.params, x), theirs.labels_)


def test_close_clusters_far_from_the_others_are_told_apart():
    rng = np.random.default_rng(0)
    centers = np.array([[0.0], [1.0], [1e5], [1e5 + 1]]) * np.ones(5)
    x = (centers[rng.integers(4, size=1000)] + rng.normal(0, 0.4, (1000, 5))).astype(np.float32)
    expected = np.square(x[:, None] - centers).sum(2).argmin(1)
    np.testing.assert_array_equal(jaxem.predict(jaxem.KMeans(4), jaxem.KMeansParams(centers), x), expected)


def test_cosine_ignores_length():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=300)
    directions = np.eye(5)[labels] + rng.normal(0, 0.1, (300, 5))
    model, x = jaxem.KMeans(3, metric="cosine"), directions * rng.lognormal(0, 3, (300, 1))
    result = jaxem.fit(model, x, algorithm=jaxem.hard_em())
    found = np.asarray(jaxem.predict(model, result.params, x))
    assert same_partition(found, labels)
    np.testing.assert_allclose(jaxem.log_prob(model, jaxem.KMeansParams(10 * x[:3]), x[:3]), 0, atol=1e-12)
    sums = np.eye(3)[found].T @ (x / np.linalg.norm(x, axis=1, keepdims=True))
    np.testing.assert_allclose(result.params.centers, sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize(("empty", "n_used"), [("split", 3), ("keep", 2)])
def test_a_center_without_rows(empty, n_used):
    x = blobs(spread=10)[0]
    model, start = jaxem.KMeans(3, empty=empty), jaxem.KMeansParams(np.array([[0, 0], [15, 5], [1e3, 1e3]]))
    result = jaxem.fit(model, x, algorithm=jaxem.hard_em(), init=start)
    assert len(np.unique(jaxem.predict(model, result.params, x))) == n_used


def test_minibatch_kmeans_reaches_lloyds_inertia_in_any_units():
    x = blobs(3000, spread=4)[0]
    inertia = KMeans(3, random_state=0).fit(x).inertia_
    for unit in (1e-6, 1e6):
        result = jaxem.fit(jaxem.KMeans(3), x * unit, algorithm=jaxem.em(jaxem.Hard(), jaxem.Stepwise(256)))
        assert result.converged
        np.testing.assert_allclose(result.objective / unit**2, inertia, rtol=1e-3)


def test_what_kmeans_cannot_do_is_refused():
    x, params = blobs()[0], jaxem.KMeansParams(np.eye(3, 2))
    for algorithm in (jaxem.annealed_em(), jaxem.monte_carlo_em(), jaxem.squarem(), jaxem.sparse_em(2)):
        with pytest.raises((ValueError, TypeError), match="KMeans"):
            jaxem.fit(jaxem.KMeans(3), x, algorithm=algorithm, init=params)
    with pytest.raises(TypeError, match="no variance"):
        jaxem.sample(jaxem.KMeans(3), params, jax.random.key(0), 3)


@pytest.mark.parametrize(("n_clusters", "n_columns"), [(9, 2), (9, 8), (75, 2)])
def test_the_two_nearest_living_centers_are_found(n_clusters, n_columns, x64):
    rng = np.random.default_rng(0)
    x, centers, n_alive = rng.normal(size=(500, n_columns)), rng.normal(size=(n_clusters, n_columns)), n_clusters - 2
    labels = np.where(rng.random(500) < 0.2, rng.integers(n_alive, size=500), -1)
    model = jaxem.KMeans(n_clusters, active=n_alive)
    found = jax.jit(jaxem.KMeans.rank)(model, jaxem.KMeansParams(centers), Table(x, labels=labels))
    halves, free = np.square(x[:, None] - centers[:n_alive]).sum(2) / 2, labels < 0
    np.testing.assert_array_equal(found.best, np.where(free, halves.argmin(1), labels))
    np.testing.assert_array_equal(found.second[free], halves.argsort(1)[free, 1])
    np.testing.assert_allclose(found.margin, np.where(free, np.diff(np.sort(halves))[:, 0], np.inf), atol=1e-12)
