import jax
import numpy as np
import optax
import pytest
from scipy import stats

import jaxem
from tests.families.table import FAMILIES

NORMAL = jaxem.NormalPrior(mean=1.0, mean_weight=3.0, covariance=2.0, covariance_weight=9.0)
PRIORS = {
    "full": jaxem.Gaussian("full", NORMAL),
    "tied": jaxem.Gaussian("tied", NORMAL),
    "spherical": jaxem.Gaussian("spherical", NORMAL),
    "student": jaxem.StudentT("full", NORMAL),
    "factors": jaxem.FactorAnalyzer(1, NORMAL),
    "regression": jaxem.LinearRegression(NORMAL),
    "bernoulli": jaxem.Bernoulli(jaxem.BetaPrior(3.0, 2.0)),
    "multinomial": jaxem.Multinomial(prior=jaxem.DirichletPrior([2, 3, 4, 5])),
    "poisson": jaxem.Poisson(jaxem.GammaPrior(3.0, 2.0)),
    "gamma": jaxem.Gamma(jaxem.GammaPrior(3.0, 2.0)),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "bernoulli")) for name in PRIORS]
)
def test_the_m_step_is_the_maximum_a_posteriori(x64, name):
    model, case = jaxem.Mixture(PRIORS[name], 2, jaxem.DirichletPrior(4.0)), FAMILIES[name]
    q = jaxem.e_step(model, case.params, case.draw(200))
    best = jaxem.m_step(model, q)
    slope = jax.jit(jax.grad(lambda free: jaxem.elbo(model, model.constrain(free, best), q)))
    for leaf in jax.tree.leaves(slope(model.unconstrain(best, best))):
        np.testing.assert_allclose(leaf, 0, atol=1e-6)


def test_the_normal_prior_is_a_normal_inverse_wishart():
    def expected(params):
        spreads = [stats.invwishart(13 - 4 - 2, 18 * np.eye(4)).logpdf(each) for each in params.covariance]
        means = [stats.multivariate_normal(np.ones(4), c / 3).logpdf(m) for m, c in zip(*params, strict=True)]
        return sum(spreads) + sum(means)

    family = jaxem.Gaussian("full", jaxem.NormalPrior(1.0, 3.0, 18 / 13, 13.0))
    a = FAMILIES["full"].components
    b = jaxem.GaussianParams(a.mean + 1, 2 * a.covariance)
    np.testing.assert_allclose(family.log_prior(a) - family.log_prior(b), expected(a) - expected(b), rtol=1e-4)


@pytest.mark.parametrize(
    "algorithm", [jaxem.batch_em(), jaxem.stepwise_em(50), jaxem.generalized_em(optax.adam(0.02), batch_size=50)]
)
def test_a_prior_counts_once_whatever_the_batch_size(algorithm):
    model, x = (
        jaxem.Mixture(jaxem.Bernoulli(jaxem.BetaPrior(101.0, 1.0)), 1),
        np.c_[np.arange(400) % 4 == 0, np.ones(400)],
    )
    result = jaxem.fit(model, x, algorithm=algorithm, max_passes=100, tol=0)
    np.testing.assert_allclose(result.params.components.probs[0, 0], 200 / 500, atol=0.005)
    np.testing.assert_allclose(result.objective - result.log_likelihood, 100 * np.log(0.4), atol=1.5)


def test_priors_without_a_mode_are_refused():
    with pytest.raises(ValueError, match="concentration must be at least 1"):
        jaxem.DirichletPrior(0.5)
    with pytest.raises(TypeError, match=r"must be a jaxem\.NormalPrior"):
        jaxem.Gaussian(prior=jaxem.DirichletPrior(2.0))
