"""What holds for every family."""

import jax
import numpy as np
import optax
import pytest
from scipy.special import logsumexp

import jaxem
from jaxem.testing import check_model
from tests.families.table import FAMILIES, WEIGHTS

slow = pytest.mark.slow


def cases(*quick, but=()):
    chosen = [pytest.param(name, marks=() if name in quick else slow) for name in FAMILIES if name not in but]
    return pytest.mark.parametrize("name", chosen)


@pytest.mark.parametrize("name", FAMILIES)
def test_density_matches_scipy(name):
    case = FAMILIES[name]
    data = case.draw(200, missing=0.15)
    found = jaxem.log_prob(case.model, case.params, data)
    np.testing.assert_allclose(found, logsumexp(case.log_joints(data), 1), atol=2e-4)


@cases("full", "categorical", "student")
def test_elbo_and_m_step(name):
    case = FAMILIES[name]
    check_model(case.model, case.draw(200, missing=0.15), case.params)


@cases("gamma", "regression", but=("tied", "spherical", "many categories"))
def test_the_default_fit_recovers_the_parameters(name):
    case = FAMILIES[name]
    data = case.draw(16_000, missing=0.02)
    result = jaxem.fit(case.model, data)
    assert result.status == jaxem.Status.CONVERGED
    found = case.model.take(result.params, np.argsort(result.params.weights))
    np.testing.assert_allclose(found.weights, WEIGHTS, atol=0.04)
    truth = case.model.canonical(case.model.check_shapes(case.params, None)).components
    for ours, theirs in zip(jax.tree.leaves(found.components), jax.tree.leaves(truth), strict=True):
        np.testing.assert_allclose(np.abs(ours), np.abs(theirs), rtol=0.1, atol=0.1)  # Loadings have no sign.
    assert result.log_likelihood > np.sum(jaxem.log_prob(case.model, case.params, data), dtype=float)


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [
        ("bernoulli", jaxem.stepwise_em()),
        ("categorical", jaxem.generalized_em(optax.adam(0.05))),
        pytest.param("bernoulli", jaxem.sparse_em(1), marks=slow),
        pytest.param("poisson", jaxem.incremental_em(), marks=slow),
        pytest.param("poisson", jaxem.annealed_em(), marks=slow),
        pytest.param("student", jaxem.incremental_em(), marks=slow),
        pytest.param("regression", jaxem.stepwise_em(), marks=slow),
        pytest.param("independent", jaxem.lazy_em(0.5), marks=slow),
    ],
)
def test_other_algorithms_reach_the_same_optimum(name, algorithm):
    case = FAMILIES[name]
    x = case.draw(2000)
    best, found = (jaxem.fit(case.model, x, algorithm=each, init=case.params) for each in (jaxem.batch_em(), algorithm))
    assert found.converged
    assert abs(best.log_likelihood - found.log_likelihood) < 0.2


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "density"])
def test_a_component_without_rows_stays_as_it_is(name):
    case = FAMILIES[name]
    data = case.draw(200, missing=0.15)
    new = jaxem.m_step(case.model, jaxem.e_step(case.model, case.params._replace(weights=np.array([1.0, 0])), data))
    assert new.weights.tolist() == [1, 0]
    assert np.isfinite(jaxem.log_prob(case.model, new, data)).all()


@pytest.mark.parametrize(
    ("family", "value", "message"),
    [
        (jaxem.Bernoulli(), 2, "2 at row 3, column 1 must be 0 or 1"),
        (jaxem.Categorical([5, 3]), 3, "3 at row 3, column 1 must be a category"),
        (jaxem.Categorical([5, 3, 2]), 0, "for 3 columns, but there are 2"),
        (jaxem.Poisson(), -1, "-1 at row 3, column 1 must be a whole number"),
        (jaxem.Poisson(), 0.5, "0.5 at row 3, column 1 must be a whole number"),
        (jaxem.Gamma(), 1, "0 at row 0, column 1 must be above 0"),
        (jaxem.StudentT(), np.nan, "NaN at row 3, column 1, and this model does not take missing values"),
        (jaxem.FactorAnalyzer(2), 1, "rank below the 2 columns"),
        (jaxem.Independent([jaxem.Gaussian(), jaxem.Bernoulli()], [0, 1]), 2, "column 1 must be 0 or 1"),
    ],
)
def test_values_out_of_range_are_refused(family, value, message):
    x = np.eye(6, 2)
    x[3, 1] = value
    with pytest.raises(ValueError, match=message):
        jaxem.fit(jaxem.Mixture(family, 2), x)
