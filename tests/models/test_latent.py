"""A one-way random-effects model, y = mean + z + noise, whose likelihood has a closed-form maximum."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy.stats import norm
from scipy import stats

import jaxem
from jaxem.testing import check_model
from tests.families.table import FAMILIES

RNG = np.random.default_rng(0)
Y = 3 + 2 * RNG.normal(size=(300, 1)) + RNG.normal(size=(300, 4))
WITHIN = Y.var(1, ddof=1).mean()
BEST = np.array([Y.mean(), np.log(Y.mean(1).var() - WITHIN / 4) / 2, np.log(WITHIN) / 2])
START = np.array([2.0, 0.0, 0.5])


def log_joint(params, y, z):
    return norm.logpdf(z, params[0], jnp.exp(params[1])) + norm.logpdf(y, z, jnp.exp(params[2])).sum()


def moments(params, y):
    between, within = jnp.exp(-2 * params[1:])
    variance = 1 / (between + len(y) * within)
    return variance * (between * params[0] + within * y.sum()), variance


def nodes(params, y):
    return jaxem.Nodes.normal(*moments(params, y))


def sampler(key, params, y):
    mean, variance = moments(params, y)
    return mean + variance**0.5 * jax.random.normal(key)


def statistics(y, z):
    return z, z**2, jnp.mean((y - z) ** 2)


def maximizer(means, params):
    return jnp.stack([means[0], jnp.log(means[1] - means[0] ** 2) / 2, jnp.log(means[2]) / 2])


model = functools.partial(jaxem.LatentModel, log_joint, lambda key, y: jax.random.normal(key, (3,)))
OWN = {"statistics": statistics, "maximizer": maximizer}


@pytest.mark.parametrize("options", [OWN, {}])
def test_an_exact_posterior(options):
    exact = model(posterior_of=nodes, **options)
    result = jaxem.fit(exact, Y)
    assert result.status == jaxem.Status.CONVERGED
    np.testing.assert_allclose(result.params, BEST, atol=2e-3)
    marginal = stats.multivariate_normal(np.full(4, BEST[0]), np.exp(2 * BEST[1]) + WITHIN * np.eye(4))
    np.testing.assert_allclose(result.log_likelihood, marginal.logpdf(Y).sum(), rtol=1e-6)
    np.testing.assert_allclose(jaxem.predict(exact, BEST, Y)[0], moments(BEST, Y[0])[0], rtol=1e-5)


def test_a_variational_posterior_gives_only_a_bound():
    result = jaxem.fit(model(variational=nodes, **OWN), Y, algorithm=jaxem.batch_em())
    assert result.log_likelihood is None
    np.testing.assert_allclose(result.params, BEST, atol=2e-3)


@pytest.mark.parametrize(
    ("options", "algorithm"),
    [(OWN, None), ({}, None), (OWN, jaxem.em(jaxem.Sampled(1), jaxem.Stepwise(None))), (OWN, jaxem.monte_carlo_em())],
)
def test_a_sampler(options, algorithm):
    result = jaxem.fit(model(sampler=sampler, **options), Y, algorithm=algorithm, init=START)
    assert result.converged
    assert result.log_likelihood is None
    np.testing.assert_allclose(result.params, BEST, atol=0.03)


def test_restarts_of_a_sampler_are_ranked_by_its_score():
    options = {"restarts": 3, "max_passes": 1}
    with pytest.raises(ValueError, match="Give it a score"):
        jaxem.fit(model(sampler=sampler, **OWN), Y, **options)
    result = jaxem.fit(model(sampler=sampler, score=lambda params: -params[0], **OWN), Y, **options)
    assert result.params[0] == result.restarts.params[:, 0].min()


@pytest.mark.parametrize(
    ("options", "algorithm", "message"),
    [
        ({"posterior_of": nodes}, jaxem.batch_em(), "no closed-form M step"),
        ({"posterior_of": nodes}, jaxem.generalized_em(optax.lbfgs()), "no line search"),
        ({"posterior_of": nodes, **OWN}, jaxem.hard_em(), "needs a LatentModel with n_states"),
        ({"sampler": sampler, **OWN}, jaxem.batch_em(), "needs monte_carlo_em"),
    ],
)
def test_refusals(options, algorithm, message):
    with pytest.raises(ValueError, match=message):
        jaxem.fit(model(**options), Y, algorithm=algorithm, init=START)


def test_the_checks_find_a_wrong_posterior_and_a_wrong_maximizer():
    check_model(model(posterior_of=nodes, **OWN), Y, START)
    with pytest.raises(AssertionError, match="q is not the posterior"):
        check_model(model(posterior_of=lambda params, y: nodes(1.1 * params, y)), Y, START)
    with pytest.raises(AssertionError, match="M step leaves the ELBO with a gradient"):
        wrong = {**OWN, "maximizer": lambda *given: 0.99 * maximizer(*given)}
        check_model(model(posterior_of=nodes, **wrong), Y, START)


def test_the_checks_find_a_density_that_is_not_normalized():
    case = FAMILIES["exponential"]
    check_model(case.model, case.draw(200), case.params, can_sample=True)
    wrong = jaxem.ExponentialFamily(
        lambda x: -x, lambda r: -2 * jnp.log(r).sum(), lambda m: -2 / m, draw=case.family.draw
    )
    with pytest.raises(AssertionError, match="not normalized"):
        check_model(jaxem.Mixture(wrong, 2), case.draw(200), case.params, can_sample=True)


def test_too_long_steps_never_lower_the_objective():
    case = FAMILIES["density"]
    result = jaxem.fit(case.model, case.draw(200), algorithm=jaxem.generalized_em(optax.sgd(300.0)), max_passes=100)
    climbed = np.diff(result.history.objective[: int(result.passes)])
    assert climbed.min() > -0.01
    assert climbed.sum() > 10
