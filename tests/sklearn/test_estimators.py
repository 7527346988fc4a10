"""Most fits here have one shape and use batch EM, since each new program takes seconds to compile."""

import inspect
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from sklearn import cluster, mixture
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxem
from jaxem.sklearn import GaussianMixture, KMeans, MixtureClassifier, MixtureModel, padding
from tests.reference import compilations

RNG = np.random.default_rng(0)
MEANS = np.array([[0.0, 0.0], [6.0, 0.0], [0.0, 7.0]])
Y = RNG.integers(3, size=240)
X = MEANS[Y] + RNG.normal(size=(240, 2)) @ np.array([[1.0, 0.5], [0.0, 1.0]])
START = X[:3]
PRECISIONS = {
    "full": np.stack([[[0.2, 0.1], [0.1, 0.3]]] * 3),
    "tied": np.array([[0.2, 0.1], [0.1, 0.3]]),
    "diag": np.array([[0.2, 0.3]] * 3),
    "spherical": np.array([0.1, 0.2, 0.3]),
}
slow = pytest.mark.slow


def gaussians(**settings):
    return GaussianMixture(3, **{"algorithm": "batch", "random_state": 0, **settings})


def given(covariance="full"):
    return {"weights_init": [0.2, 0.3, 0.5], "means_init": START, "precisions_init": PRECISIONS[covariance]}


def close(ours, theirs, rtol=1e-8):
    np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=1e-10, strict=True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance", ["full", *(pytest.param(each, marks=slow) for each in list(PRECISIONS)[1:])])
def test_batch_em_follows_scikit_learn(covariance):
    settings = {"covariance_type": covariance, "tol": 0, "max_iter": 4, "reg_covar": 1e-2, **given(covariance)}
    ours, theirs = gaussians(**settings).fit(X), mixture.GaussianMixture(3, **settings).fit(X)
    for name in {name for name in vars(theirs) if name.endswith("_")} - {"lower_bound_"}:
        close(getattr(ours, name), getattr(theirs, name))
    for method in ("predict", "predict_proba", "score_samples", "score", "aic", "bic"):
        close(getattr(ours, method)(X[:50]), getattr(theirs, method)(X[:50]))
    close(ours.lower_bound_, theirs.score(X))


def test_lloyd_follows_scikit_learn():
    settings, weights = (
        {"init": START, "n_init": 1, "tol": 0, "max_iter": 2, "algorithm": "lloyd"},
        1 + Y + X[:, 0] ** 2,
    )
    ours, theirs = (each(3, **settings).fit(X, sample_weight=weights) for each in (KMeans, cluster.KMeans))
    for name in {name for name in vars(theirs) if name.endswith("_")}:
        close(getattr(ours, name), getattr(theirs, name))
    for method in ("predict", "transform", "score"):
        close(getattr(ours, method)(X[:50]), getattr(theirs, method)(X[:50]))


@pytest.mark.parametrize(("ours", "theirs"), [(GaussianMixture, mixture.GaussianMixture), (KMeans, cluster.KMeans)])
def test_every_argument_and_method_of_scikit_learn_is_there(ours, theirs):
    arguments = list(inspect.signature(theirs).parameters)
    assert list(inspect.signature(ours).parameters)[: len(arguments)] == arguments
    assert {name for name in dir(theirs) if not name.startswith("_")} <= set(dir(ours))


def test_weights_count_as_repeated_rows():
    x, counts = X[:100], np.arange(100) % 3
    weighted, repeated = (
        gaussians(**given()).fit(x, sample_weight=counts),
        gaussians(**given()).fit(x.repeat(counts, 0)),
    )
    close(weighted.covariances_, repeated.covariances_, 1e-3)
    close(weighted.bic(x, sample_weight=counts), weighted.bic(x.repeat(counts, 0)))
    close(weighted.lower_bound_, repeated.lower_bound_, 1e-6)


def test_a_warm_start_goes_on_and_a_limit_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        twice = gaussians(max_iter=2, warm_start=True, **given()).fit(X).fit(X)
        once = gaussians(max_iter=4, **given()).fit(X)
    close(twice.means_, once.means_)
    assert not once.converged_ and once.status_ == jaxem.Status.MAX_PASSES


def test_given_means_keep_their_order():
    np.testing.assert_allclose(gaussians(means_init=MEANS[::-1]).fit(X).means_, MEANS[::-1], atol=0.3)


def test_attributes_set_by_hand_are_used():
    theirs, ours = mixture.GaussianMixture(3, random_state=0).fit(X), GaussianMixture(3)
    for name in ("weights_", "means_", "precisions_cholesky_"):
        setattr(ours, name, getattr(theirs, name))
    close(ours.score_samples(X), theirs.score_samples(X))


def test_float64_resolves_what_float32_cannot_and_leaves_the_setting_alone():
    shifted = gaussians().fit(X + 1e9)
    close(shifted.covariances_, gaussians().fit(X).covariances_, 1e-3)
    assert not jax.config.jax_enable_x64
    with pytest.raises(ValueError, match="float32 cannot"):
        gaussians(dtype="float32").fit(X + 1e9)


def test_float32_and_jax_arrays_are_computed_in_float32():
    fitted = KMeans(3, init=START, algorithm="batch").fit(X.astype(np.float32))
    on_device = clone(fitted).fit(jax.numpy.asarray(X))
    assert type(on_device.cluster_centers_) is np.ndarray and fitted.cluster_centers_.dtype == np.float32
    close(on_device.cluster_centers_, fitted.cluster_centers_)
    close(on_device.predict(jax.numpy.asarray(X)), fitted.labels_)


def test_folds_and_batches_of_other_sizes_compile_nothing():
    fitted = gaussians().fit(X)
    fitted.score(X), fitted.predict(X)
    with compilations() as compiled:
        cross_val_score(gaussians(), X, groups=np.sqrt(np.arange(240)).astype(int) // 4, cv=GroupKFold(4))
        for size in (1, 7, 100, 199):
            fitted.predict(X[:size])
        assert compiled == []
        fitted.predict(np.tile(X, (11, 1)))
        assert compiled


def test_padding_is_slight_on_large_data_and_absent_on_the_largest():
    assert len({padding.padded_size(n) for n in range(1, 4097)}) == 5
    assert all(n <= padding.padded_size(n) <= n * 33 / 32 for n in range(70_000, 10**7, 9973))
    for shape in (10**6, 2), (10**5, 1000):
        largest = np.broadcast_to(0.0, shape)
        assert padding.pad(largest, None, None).x is largest


def test_pipelines_searches_frames_and_pickles():
    frame = pd.DataFrame(X, columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler(), gaussians(max_iter=1, **given())).set_output(transform="pandas")
    with pytest.warns(ConvergenceWarning):
        search = GridSearchCV(pipeline, {"gaussianmixture__max_iter": [1, 500]}, cv=3, error_score="raise").fit(frame)
    assert search.best_params_ == {"gaussianmixture__max_iter": 500}
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    close(restored.score_samples(frame), search.score_samples(frame))
    assert restored[-1].feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="feature names"):
        restored[-1].predict(frame[["b", "a"]])
    distances = KMeans(3, init=START, algorithm="batch").set_output(transform="pandas").fit_transform(frame)
    assert distances.columns.tolist() == ["kmeans0", "kmeans1", "kmeans2"]


def test_samples_have_the_fitted_moments():
    fitted = gaussians().fit(X)
    rows, components = fitted.sample(30_001)
    assert rows.shape == (30_001, 2) and (np.diff(components) >= 0).all()
    np.testing.assert_allclose(np.bincount(components) / len(rows), fitted.weights_, atol=0.01)
    np.testing.assert_allclose([np.cov(rows[components == k].T) for k in range(3)], fitted.covariances_, atol=0.08)


@pytest.mark.parametrize(
    "estimator", [gaussians(), KMeans(3, init=MEANS, algorithm="batch")], ids=["gaussian", "kmeans"]
)
def test_partial_fit_learns_from_batches_of_any_size(estimator):
    def error():
        centers = estimator.cluster_centers_ if isinstance(estimator, KMeans) else estimator.means_
        return np.abs(centers[:, None] - MEANS).max(2).min(0).max()

    rng, estimator = np.random.default_rng(1), clone(estimator).partial_fit(X[:40] + 1)
    assert error() > 0.7
    for size in [*rng.integers(100, 250, 60), 1, 2]:
        estimator.partial_fit(MEANS[rng.integers(3, size=size)] + rng.normal(size=(size, 2)))
    estimator = pickle.loads(pickle.dumps(estimator)).partial_fit(X, sample_weight=1e-6)
    with pytest.raises(ValueError, match="infinite at row 1"):
        estimator.partial_fit([[0, 0], [np.inf, 0]])
    assert error() < 0.1


def test_too_few_distinct_rows_are_their_own_centers():
    with pytest.warns(ConvergenceWarning, match="only 2 distinct"):
        fitted = KMeans(3).fit(X[[0, 1, 0, 1, 1]])
    close(fitted.cluster_centers_[fitted.labels_], X[[0, 1, 0, 1, 1]])


def test_with_all_labels_the_classifier_is_quadratic_discriminant_analysis():
    names = np.array(["c", "a", "b"])[Y]
    fitted = MixtureClassifier().fit(X, names)
    groups = [X[names == name] for name in "abc"]
    joint = np.stack(
        [len(g) * scipy.stats.multivariate_normal(g.mean(0), np.cov(g.T, ddof=0)).pdf(X) for g in groups], 1
    )
    close(fitted.predict_proba(X), joint / joint.sum(1, keepdims=True), 1e-6)
    assert fitted.predict(MEANS).tolist() == ["c", "a", "b"]


def test_the_classifier_learns_from_rows_without_labels():
    y = np.where(np.isin(np.arange(240), np.unique(Y, return_index=True)[1]), Y, -1)
    fitted = MixtureClassifier(algorithm="batch", random_state=0).fit(X, y)
    assert fitted.classes_.tolist() == [0, 1, 2] and np.mean(fitted.transduction_ == Y) > 0.98
    np.testing.assert_allclose(fitted.params_.components.mean, [X[k == Y].mean(0) for k in range(3)], atol=0.1)
    assert fitted.score(X, y) == 1


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (gaussians(algorithm="fast"), "algorithm 'fast'"),
        (gaussians(init_params="rows"), "init_params 'rows'"),
        (gaussians(covariance_type="round"), "covariance 'round'"),
        (gaussians(max_iter=-1), "max_iter"),
        (gaussians(n_init=0), "n_init"),
        (gaussians(dtype="int8"), "dtype"),
        (gaussians(precisions_init=np.eye(2)), "precisions_init has shape"),
        (gaussians(precisions_init=-PRECISIONS["full"]), "positive definite"),
        (gaussians(**given() | {"weights_init": [1, 1, 1]}), "sum to 1"),
        (GaussianMixture(241), "n_samples=240"),
        (KMeans(3, init=X[:2]), "centers has shape"),
    ],
)
def test_refusals(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X)


@slow
@pytest.mark.parametrize("estimator", [GaussianMixture(3), KMeans(3), MixtureClassifier()], ids=repr)
def test_the_defaults_find_the_groups(estimator):
    y = np.where(np.arange(240) < 12, Y, -1)
    assert adjusted_rand_score(Y, estimator.set_params(random_state=0).fit(X, y).predict(X)) > 0.95


@slow
def test_any_family_with_missing_values():
    rng = np.random.default_rng(2)
    counts = np.where(rng.random((240, 2)) < 0.1, np.nan, rng.poisson(1 + 5 * MEANS[Y]))
    fitted = MixtureModel(jaxem.Poisson(), 3, algorithm=jaxem.batch_em(), n_init=4, random_state=0).fit(counts)
    terms = np.nansum(scipy.stats.poisson(fitted.components_.rate).logpmf(counts[:, None]), axis=2)
    close(fitted.score_samples(counts), np.log(np.exp(terms) @ fitted.weights_))
    np.testing.assert_allclose(np.sort(fitted.components_.rate.sum(1)), [2, 32, 37], atol=2)


@slow
def test_gaussians_with_missing_values_score_the_columns_that_remain():
    fitted = gaussians(**given()).fit(np.where(np.arange(480).reshape(240, 2) % 7, X, np.nan))
    marginals = scipy.stats.norm(fitted.means_[:, 0], fitted.covariances_[:, 0, 0] ** 0.5).pdf(1.5)
    close(fitted.score_samples([[1.5, np.nan]]), np.log([marginals @ fitted.weights_]))


@slow
def test_a_regression_takes_its_response_from_the_last_column():
    fitted = MixtureModel(jaxem.LinearRegression(), algorithm="batch").fit(X)
    close(fitted.components_.coefficients[0, 0], np.polyfit(*X.T, 1)[0], 1e-6)


@slow
def test_sparse_counts_stay_sparse():
    counts = scipy.sparse.csr_array(np.eye(3)[Y])
    fitted = MixtureModel(jaxem.Multinomial(), algorithm="batch").fit(counts)
    close(fitted.components_.probs[0], np.bincount(Y) / len(Y), 1e-5)
