import jax
import numpy as np
import pytest

import jaxem
from tests.reference import mixture

MODEL = mixture("full", 2)
TRUTH = jaxem.MixtureParams(np.array([0.4, 0.6]), jaxem.GaussianParams([[0.0], [3.0]], [[[1.0]], [[0.5]]]))


def draw(seed):
    return np.asarray(jaxem.sample(MODEL, TRUTH, jax.random.key(seed), 1000)[0])


def flat(params):
    return np.concatenate([np.ravel(each) for each in (params.weights, *params.components)])


def fit(x):
    return jaxem.fit(MODEL, x, init=TRUTH, algorithm=jaxem.squarem()).params


def test_intervals_cover_at_their_nominal_rate():
    scores = []
    for x in map(draw, range(400)):
        params = fit(x)
        scores.append((flat(params) - flat(TRUTH)) / flat(jaxem.standard_errors(MODEL, params, x)))
    np.testing.assert_allclose(np.mean(np.abs(scores) < 1.96, axis=0), 0.95, atol=0.035)


@pytest.mark.slow
def test_the_bootstrap_agrees_with_the_information():
    x = draw(0)
    expected, found = (jaxem.standard_errors(MODEL, fit(x), x, method=each) for each in ("information", "bootstrap"))
    np.testing.assert_allclose(flat(found), flat(expected), rtol=0.25)


def test_one_class_has_binomial_errors_and_two_are_not_identified_by_two_items():
    x, counts = [[0, 0], [0, 1], [1, 0], [1, 1]], [60, 10, 10, 40]
    one, two = (jaxem.Mixture(jaxem.Bernoulli(), k) for k in (1, 2))
    params = jaxem.MixtureParams([1.0], jaxem.BernoulliParams([[5 / 12, 5 / 12]]))
    errors = jaxem.standard_errors(one, params, x, weights=counts)
    np.testing.assert_allclose(errors.components.probs, (5 / 12 * 7 / 12 / 120) ** 0.5, rtol=1e-4)
    params = jaxem.fit(two, x, weights=counts, algorithm=jaxem.batch_em(), tol=0, max_passes=300).params
    assert np.isinf(jaxem.standard_errors(two, params, x, weights=counts).weights).all()


def test_parameters_off_the_optimum_are_refused():
    with pytest.raises(ValueError, match="not at a maximum"):
        jaxem.standard_errors(MODEL, TRUTH._replace(components=TRUTH.components._replace(mean=[[1.5], [9.0]])), draw(0))
