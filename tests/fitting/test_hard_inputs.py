"""Inputs that break EM libraries, under default settings and in float32. Shapes repeat, so that little compiles."""

import jax
import numpy as np
import pytest

import jaxem
from jaxem import Status
from tests.reference import COVARIANCES, blobs, from_params, maximize, mixture, rough_start, same_partition

GROUPS = np.repeat([0, 1], 500)
NOISE = np.random.default_rng(0).normal(size=(1000, 2))
BATCH = jaxem.batch_em()


def fit_and_label(covariance, x, key=None, **options):
    model = mixture(covariance, 2)
    result = jaxem.fit(model, x, key, **options)
    return result, np.asarray(jaxem.predict(model, result.params, x))


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_tight_groups_far_apart(covariance):
    x = NOISE + 10_000 * GROUPS[:, None]
    result, labels = fit_and_label(covariance, x)
    assert result.status == Status.CONVERGED
    assert same_partition(labels, GROUPS)
    maximize(covariance, x, np.eye(2)[labels]).assert_matches(result.params, 1e-3)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag"])
def test_units_of_a_column_do_not_matter(covariance):
    x = NOISE * [1000, 1] + [0, 10] * GROUPS[:, None]
    _, labels = fit_and_label(covariance, x)
    assert same_partition(labels, GROUPS)
    for changed in (x * [1e-3, 1], x * [1, 1e6], x + np.array([1e6, -1e4])):
        assert same_partition(fit_and_label(covariance, changed)[1], labels)


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("unit", [1e-6, 1e12])
def test_tiny_and_huge_values(covariance, unit):
    x = 5 + NOISE + 3 * GROUPS[:, None]
    (plain, labels), (scaled, scaled_labels) = fit_and_label(covariance, x), fit_and_label(covariance, unit * x)
    assert scaled.status == Status.CONVERGED
    assert same_partition(labels, scaled_labels)
    np.testing.assert_allclose(scaled.log_likelihood / 1000 + 2 * np.log(unit), plain.log_likelihood / 1000, atol=2e-5)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_redundant_columns(covariance):
    x = [20, -3] + NOISE * (1 + GROUPS[:, None]) + 3 * GROUPS[:, None]
    _, expected = fit_and_label(covariance, x)
    for name, extra in {"zero": 0 * x[:, 0], "constant": 0 * x[:, 0] + 7.3, "copy": x[:, 0], "sum": x.sum(1)}.items():
        for place in (0, 1, 2):
            result, labels = fit_and_label(covariance, np.insert(x, place, extra, axis=1))
            assert result.status == Status.CONVERGED, (name, place)
            if covariance in ("full", "tied") or (covariance == "diag" and name in ("zero", "constant")):
                assert same_partition(labels, expected), (name, place)


def test_an_absurd_outlier_blurs_nothing():
    x = NOISE + 10 * GROUPS[:, None]
    x[0] = -9_999_999
    result = jaxem.fit(mixture("full", 2), x, algorithm=BATCH)
    main = int(np.argmax(result.params.weights))
    np.testing.assert_allclose(result.params.components.covariance[main], np.cov(x[1:].T, bias=True), rtol=1e-4)


def test_a_column_that_is_constant_within_each_group_converges_at_the_floor():
    result, labels = fit_and_label("diag", np.column_stack([NOISE[:, 0] + 20 * GROUPS, 255 * GROUPS]))
    assert (result.status, result.converged) == (Status.COLLAPSED, True)
    assert same_partition(labels, GROUPS)


def test_a_collapsed_restart_is_reported_and_loses():
    x = np.r_[np.ones(15), 1 + 0.1 * NOISE[:15, 0], -0.4]
    result = jaxem.fit(mixture("full", 2), x)
    assert result.status == Status.COLLAPSED or np.min(result.params.components.covariance) > 1e-4
    assert np.isfinite(result.log_likelihood)

    x = np.r_[np.full(4, 8.0), NOISE[:27, 0] + 4 * (np.arange(27) % 2)]
    result = jaxem.fit(mixture("full", 2), x, algorithm=BATCH, init="rows", restarts=64)
    collapsed = np.asarray(result.restarts.status == Status.COLLAPSED)
    assert result.restarts.log_likelihood[collapsed].max() > result.log_likelihood
    assert result.status == Status.CONVERGED


@pytest.mark.parametrize("covariance", ["full", "tied"])
def test_equal_components_stay_equal_unless_the_default_parts_them(covariance):
    x = NOISE + 10 * GROUPS[:, None]
    start = maximize(covariance, x, np.tile([0.3, 0.7], (1000, 1))).params
    result, _ = fit_and_label(covariance, x, algorithm=BATCH, init=start)
    assert (result.status, result.converged) == (Status.COINCIDENT, False)
    np.testing.assert_allclose(*result.params.components.mean, atol=1e-4)
    assert same_partition(fit_and_label(covariance, x, init=start)[1], GROUPS)


def test_a_thin_direction_is_not_taken_for_a_redundant_column():
    along = 1e4 + 5 * NOISE[:, 0]
    x = np.column_stack([along, along + 0.05 * GROUPS + 0.005 * NOISE[:, 1]])
    start = maximize("full", x, 0.1 + 0.8 * np.eye(2)[GROUPS]).params
    assert same_partition(fit_and_label("full", x, algorithm=BATCH, init=start)[1], GROUPS)


def test_a_large_constant_column_does_not_widen_spheres():
    x = np.column_stack([NOISE + 10 * GROUPS[:, None], np.full(1000, 20240101)])
    result, labels = fit_and_label("spherical", x)
    np.testing.assert_allclose(
        result.params.components.covariance, maximize("spherical", x, np.eye(2)[labels]).packed, rtol=1e-4
    )


def test_a_warm_start_keeps_its_components():
    x = NOISE + 10 * GROUPS[:, None]
    for labels in (GROUPS, 1 - GROUPS):
        start = maximize("full", x, 0.2 + 0.6 * np.eye(2)[labels]).params
        np.testing.assert_array_equal(fit_and_label("full", x, init=start)[1], labels)


def test_a_component_without_rows():
    start = maximize("full", NOISE, np.eye(2)[GROUPS])
    start = start._replace(means=start.means + np.array([[0], [1e3]]))
    result, labels = fit_and_label("full", NOISE, algorithm=BATCH, init=start.params)
    assert np.asarray(result.params.weights).tolist() == [1, 0]
    assert not labels.any()
    np.testing.assert_allclose(
        result.log_likelihood, maximize("full", NOISE, np.ones((1000, 1))).log_prob(NOISE).sum(), rtol=1e-6
    )


@pytest.mark.parametrize("covariance", ["full", "tied"])
def test_a_saddle_is_not_called_an_optimum(covariance):
    x, model = NOISE[:, 0] + 10 * GROUPS, mixture(covariance, 2)
    each = jaxem.fit(model, x, algorithm=BATCH, init="assignments", restarts=16, max_passes=2000).restarts
    separated = np.ptp(np.asarray(each.params.components.mean), axis=1)[:, 0] > 9
    assert not separated.all()
    assert not np.any(each.converged & ~separated)
    for seed in range(5):
        means = jaxem.fit(model, x, jax.random.key(seed), init="assignments").params.components.mean
        np.testing.assert_allclose(np.sort(np.ravel(means)), [0, 10], atol=0.15)


def test_slow_convergence_stops_at_the_optimum():
    model = mixture("full", 2)
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = np.r_[rng.normal([2, 4], np.sqrt([3, 6]), (3000, 2)), rng.normal([0, 0], np.sqrt([4, 5]), (1000, 2))]
        reference = maximize("full", x, np.eye(2)[np.repeat([0, 1], [3000, 1000])])
        for _ in range(600):
            reference = reference.step(x)
        for algorithm in (None, BATCH):
            result = jaxem.fit(model, x, algorithm=algorithm)
            assert result.converged
            assert from_params("full", result.params).log_prob(x).sum() > reference.log_prob(x).sum() - 0.005


def test_two_thousand_binary_columns():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(1000, 2000)) < rng.uniform(0.2, 0.8, (2, 2000))[GROUPS]
    start = maximize("diag", x, 0.1 + 0.8 * np.eye(2)[GROUPS])
    result, labels = fit_and_label("diag", x, algorithm=BATCH, init=start.params)
    np.testing.assert_array_equal(labels, GROUPS)
    assert np.isfinite(jaxem.log_prob(start.model, result.params, x)).all()
    np.testing.assert_allclose(jaxem.posterior(start.model, result.params, x).sum(1), 1, rtol=1e-6)


def test_minibatches_of_sorted_rows_are_as_good_as_shuffled_ones():
    x, labels = blobs(40_000, 2, 8, spread=3)
    model, shuffled = mixture("diag", 8), np.random.default_rng(0).permutation(x)
    options = {"algorithm": jaxem.stepwise_em(1024), "init": rough_start("diag", x, labels).params, "max_passes": 1}
    a, b = (jaxem.fit(model, each, **options).log_likelihood for each in (x, shuffled))
    assert abs(a - b) < 5e-4 * len(x)


@pytest.mark.slow
def test_far_more_columns_than_rows_collapse_and_stay_finite():
    rng = np.random.default_rng(1)
    groups = np.arange(301) % 3
    x = (rng.normal(0, 0.5, (3, 500))[groups] + rng.normal(size=(301, 500))).astype(np.float32)
    model = mixture("full", 3)
    result = jaxem.fit(model, x, algorithm=jaxem.batch_em(), max_passes=2)
    assert result.status == Status.COLLAPSED
    assert same_partition(jaxem.predict(model, result.params, x), groups)


def test_a_collapsed_run_ends_though_rounding_shakes_its_objective():
    x = np.r_[NOISE[:998], [[30.3, 41.7], [33.1, 47.9]]]  # Two rows span only a line.
    start = jaxem.MixtureParams(np.full(2, 0.5), jaxem.GaussianParams(x[[0, -1]], np.tile(np.eye(2) * 9, (2, 1, 1))))
    result, _ = fit_and_label("full", x, init=start, algorithm=BATCH)
    assert result.status == Status.COLLAPSED
    assert result.passes < 100
    np.testing.assert_allclose(result.params.components.mean, [x[:998].mean(0), x[998:].mean(0)], atol=1e-4)
