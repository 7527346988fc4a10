import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB

import jaxem
from tests.reference import blobs, from_params, maximize, mixture, rough_start

X, LABELS = blobs()


@pytest.mark.parametrize(
    ("covariance", "classifier"),
    [
        ("full", QuadraticDiscriminantAnalysis()),
        ("tied", LinearDiscriminantAnalysis("lsqr")),
        ("diag", GaussianNB(var_smoothing=0)),
    ],
)
def test_with_every_label_one_step_is_a_classifier(covariance, classifier):
    model = mixture(covariance, 3)
    params = jaxem.fit(model, X, labels=LABELS, algorithm=jaxem.batch_em(), max_passes=1).params
    classifier.fit(X, LABELS)
    if covariance == "full":  # Its divisor has changed between versions.
        ours = np.linalg.eigvalsh(np.asarray(params.components.covariance, float)).sum(1)
        ratios = np.sum(classifier.scalings_, axis=1) / ours
        np.testing.assert_allclose(ratios, 1, atol=1.01 / (np.bincount(LABELS).min() - 1))
        classifier.scalings_ = [each / ratio for each, ratio in zip(classifier.scalings_, ratios, strict=True)]
    np.testing.assert_allclose(jaxem.posterior(model, params, X), classifier.predict_proba(X), atol=1e-5)


def test_some_labels_follow_numpy_and_count_in_the_objective_alone():
    labels = np.where(np.arange(300) % 5, -1, LABELS)
    barred = np.where((labels[:, None] < 0) | (labels[:, None] == np.arange(3)), 0, -np.inf)
    reference = start = rough_start("diag", X, LABELS)
    for _ in range(5):
        reference = maximize("diag", X, softmax(reference.log_joints(X) + barred, 1))
    result = jaxem.fit(
        start.model, X, labels=labels, algorithm=jaxem.batch_em(), init=start.params, tol=0, max_passes=5
    )
    reference.assert_matches(result.params, 1e-5)
    np.testing.assert_allclose(
        result.objective, np.logaddexp.reduce(reference.log_joints(X) + barred, 1).sum(), rtol=1e-6
    )
    np.testing.assert_allclose(result.log_likelihood, from_params("diag", result.params).log_prob(X).sum(), rtol=1e-6)


def test_one_label_each_names_the_clusters_of_large_data():
    x, groups = blobs(40_000, 2, 5, spread=8)
    names, labels = np.array([3, 0, 4, 1, 2]), np.full(40_000, -1)
    labels[np.searchsorted(groups, range(4))] = names[:4]
    model = mixture("diag", 5)
    assert np.mean(jaxem.predict(model, jaxem.fit(model, x, labels=labels).params, x) == names[groups]) > 0.999


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": LABELS + 1}, "from 0 to 2.*has 3"),
        ({"labels": np.r_[np.nan, LABELS[1:]]}, "row 0 has nan"),
        ({"labels": LABELS[1:]}, r"labels has shape \(299,\)"),
        ({"labels": LABELS, "algorithm": jaxem.sparse_em(2)}, "sparse_em does not take labels"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        jaxem.fit(mixture("diag", 3), X, **options)
