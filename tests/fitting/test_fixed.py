import jax
import numpy as np
import optax
import pytest

import jaxem
from tests.families.table import FAMILIES

LBFGS = jaxem.generalized_em(optax.lbfgs(), steps=3)
FIRST = np.array([True, False])


@pytest.mark.parametrize(
    ("name", "fixed", "held"),
    [
        ("diag", ["weights", "mean"], lambda p: (p.weights, p.components.mean)),
        ("full", {"covariance": FIRST}, lambda p: p.components.covariance[0]),
        pytest.param("student", "dof", lambda p: p.components.dof, marks=pytest.mark.slow),
        pytest.param("gamma", "rate", lambda p: p.components.rate, marks=pytest.mark.slow),
        pytest.param("regression", "intercept", lambda p: p.components.intercept, marks=pytest.mark.slow),
        ("multinomial", {"probs": np.eye(2, 4) > 0}, lambda p: np.diagonal(p.components.probs)),
    ],
)
def test_closed_form_and_gradient_steps_agree_on_the_rest(name, fixed, held):
    case = FAMILIES[name]
    x = case.draw(200)
    exact, climbed = (
        jaxem.fit(case.model, x, init=case.params, fixed=fixed, algorithm=a) for a in (jaxem.batch_em(), LBFGS)
    )
    for result in (exact, climbed):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), held(result.params), held(case.params))
    assert exact.log_likelihood > jaxem.log_prob(case.model, case.params, x).sum() + 0.1
    np.testing.assert_allclose(climbed.log_likelihood, exact.log_likelihood, atol=0.02)


def test_a_variance_is_taken_about_a_fixed_mean():
    model, x = jaxem.Mixture(jaxem.Gaussian(), 1), np.array([1.0, 2.0, 6.0])
    q = jaxem.e_step(model, jaxem.MixtureParams([1.0], jaxem.GaussianParams([[0.0]], [[[1.0]]])), x)
    np.testing.assert_allclose(jaxem.m_step(model, q, fixed="mean").components.covariance, np.mean(x**2), rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": "weights", "init": None}, "fixed needs parameters as init"),
        ({"fixed": "means"}, "the parameters are weights, components.mean, components.covariance"),
        ({"fixed": {"mean": np.eye(2, 4) > 0}}, "can be fixed only as a whole"),
        ({"fixed": {"weights": [True] * 3}}, r"has shape \(3,\)"),
    ],
)
def test_refusals(options, message):
    case = FAMILIES["full"]
    with pytest.raises(ValueError, match=message):
        jaxem.fit(case.model, case.draw(200), **{"init": case.params, **options})
