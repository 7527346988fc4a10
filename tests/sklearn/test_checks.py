"""scikit-learn's own checks. They fit many shapes, so they use batch EM, which compiles soonest."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxem
from jaxem.sklearn import GaussianMixture, KMeans, MixtureClassifier, MixtureModel

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")]


def expected_failures(estimator):
    """Those that scikit-learn lists for its own `KMeans`."""
    reasons = {
        KMeans: "Repeating rows changes which of them are drawn as starts.",
        MixtureClassifier: "With 30 columns and 5 rows a class, the variance floor decides, and repeated rows move it.",
    }
    names = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    return dict.fromkeys(names, reasons[type(estimator)]) if type(estimator) in reasons else {}


@parametrize_with_checks(
    [
        GaussianMixture(algorithm="batch"),
        MixtureModel(algorithm="batch"),
        KMeans(2, algorithm="batch"),
        MixtureClassifier(jaxem.Gaussian("diag")),
    ],
    expected_failed_checks=expected_failures,
)
def test_check(estimator, check):
    check(estimator)
