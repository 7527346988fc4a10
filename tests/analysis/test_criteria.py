import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

import jaxem
from tests.reference import COVARIANCES, blobs, from_params, mixture


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_criteria_match_scikit_learn_on_the_expanded_rows(covariance):
    x, counts = blobs(n_columns=4)[0], np.random.default_rng(0).integers(4, size=300)
    rows = np.repeat(x, counts, axis=0)
    theirs = GaussianMixture(3, covariance_type=covariance, random_state=0).fit(rows)
    params = jaxem.MixtureParams(theirs.weights_, jaxem.GaussianParams(theirs.means_, theirs.covariances_))
    overlap = -2 * np.log(from_params(covariance, params).posterior(rows).max(1)).sum()
    found = [each(mixture(covariance, 3), params, x, weights=counts) for each in (jaxem.aic, jaxem.bic, jaxem.icl)]
    np.testing.assert_allclose(found, [theirs.aic(rows), theirs.bic(rows), theirs.bic(rows) + overlap], rtol=1e-6)


def test_parameters_are_counted_by_the_levels_that_exist():
    params = jaxem.MixtureParams(np.full(2, 0.5), jaxem.CategoricalParams(np.zeros((2, 4, 3))))
    assert jaxem.n_parameters(jaxem.Mixture(jaxem.Categorical([3, 2, 2, 3]), 2), params) == 13
    with pytest.raises(TypeError, match="KMeans has no likelihood"):
        jaxem.n_parameters(jaxem.KMeans(2), jaxem.KMeansParams(np.eye(2)))
