"""The contract of every family of independent discrete columns. A new one joins by adding a row."""

import jax
import numpy as np
import optax
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import jaxem
from tests.reference import public_data

RNG = np.random.default_rng(0)
WEIGHTS = np.array([0.3, 0.7])
SIZES = [3, 2, 4, 3]
LEVELS = RNG.dirichlet(np.ones(4), (2, 4)) * (np.arange(4) < np.array(SIZES)[:, None])


def categorical(x, probs):
    return np.log(probs[np.arange(2)[:, None], np.arange(4), x.astype(int)])


# The family, parameters for 2 components in 4 columns, and SciPy's log-density of each value.
FAMILIES = {
    "bernoulli": (
        jaxem.Bernoulli(),
        jaxem.BernoulliParams(np.array([[0.1, 0.2, 0.9, 0.7], [0.8, 0.7, 0.3, 0.2]])),
        stats.bernoulli.logpmf,
    ),
    "categorical": (
        jaxem.Categorical(SIZES),
        jaxem.CategoricalParams(LEVELS / LEVELS.sum(2, keepdims=True)),
        categorical,
    ),
    "poisson": (jaxem.Poisson(), jaxem.PoissonParams(np.array([[0.3, 5, 70, 2], [1, 9, 60, 1]])), stats.poisson.logpmf),
    "large poisson": (
        jaxem.Poisson(),
        jaxem.PoissonParams(np.array([[0.3, 1e6, 70, 2], [1, 1.002e6, 60, 1]])),
        stats.poisson.logpmf,
    ),
}


@pytest.fixture(params=FAMILIES)
def case(request):
    family, components, log_density = FAMILIES[request.param]
    model, params = jaxem.Mixture(family, 2), jaxem.MixtureParams(WEIGHTS, components)
    rng = np.random.default_rng(1)
    x = np.asarray(jaxem.sample(model, params, jax.random.key(0), 20_000)[0], float)
    if "large" in request.param:  # JAX's own sampler is too coarse at such rates in float32.
        x = rng.poisson(components.rate[rng.choice(2, 20_000, p=WEIGHTS)]).astype(float)
    x[rng.uniform(size=x.shape) < 0.1] = np.nan

    def log_joints(params):
        filled, values = np.where(np.isnan(x), 0, x)[:, None], np.asarray(params.components[0], float)
        return (log_density(filled, values) * ~np.isnan(x)[:, None]).sum(2) + np.log(np.asarray(params.weights, float))

    return model, params, x, log_joints


def test_density_with_missing_values_matches_scipy(case):
    model, params, x, log_joints = case
    np.testing.assert_allclose(jaxem.log_prob(model, params, x), logsumexp(log_joints(params), 1), atol=2e-4)


def test_elbo_and_its_maximum(x64, case):
    model, params, x, log_joints = case
    q = jaxem.e_step(model, params, x)
    new, posterior = jaxem.m_step(model, q), softmax(log_joints(params), 1)
    bound = jax.jit(jax.value_and_grad(lambda free: jaxem.elbo(model, model.constrain(free, new), q)))
    value, gradient = bound(model.unconstrain(new, new))
    np.testing.assert_allclose(value, np.sum(posterior * log_joints(new)) + stats.entropy(posterior.T).sum(), rtol=1e-9)
    for leaf in jax.tree.leaves(gradient):
        np.testing.assert_allclose(leaf, 0, atol=1e-6)


def test_the_default_fit_recovers_the_parameters(case):
    model, params, x, log_joints = case
    result = jaxem.fit(model, x[:16_000])
    assert result.status == jaxem.Status.CONVERGED
    order = np.argsort(result.params.weights)
    np.testing.assert_allclose(result.params.weights[order], WEIGHTS, atol=0.04)
    truth = params.components[0]
    np.testing.assert_allclose((result.params.components[0][order] - truth) / np.sqrt(1 + truth), 0, atol=0.08)
    assert result.log_likelihood > logsumexp(log_joints(params), 1)[:16_000].sum()


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [
        ("bernoulli", jaxem.stepwise_em()),
        ("bernoulli", jaxem.sparse_em(1)),
        ("categorical", jaxem.generalized_em(optax.adam(0.05))),
        ("poisson", jaxem.incremental_em()),
        ("poisson", jaxem.annealed_em()),
    ],
)
def test_other_algorithms_reach_the_same_optimum(name, algorithm):
    model, params = jaxem.Mixture(FAMILIES[name][0], 2), jaxem.MixtureParams(WEIGHTS, FAMILIES[name][1])
    x = jaxem.sample(model, params, jax.random.key(0), 2000)[0]
    best, found = (jaxem.fit(model, x, algorithm=each, init=params) for each in (jaxem.batch_em(), algorithm))
    assert found.converged
    assert abs(best.log_likelihood - found.log_likelihood) < 0.2


def test_a_worked_example_of_one_step():
    x, counts, model = [[0, 0], [0, 1], [1, 0], [1, 1]], [6, 1, 1, 4], jaxem.Mixture(jaxem.Bernoulli(), 2)
    start = jaxem.MixtureParams([0.4, 0.6], jaxem.BernoulliParams([[0.55, 0.43], [0.61, 0.52]]))
    np.testing.assert_allclose(jaxem.posterior(model, start, x)[:, 0], [0.48, 0.39, 0.42, 0.33], atol=0.005)
    weights, (probs,) = jaxem.m_step(model, jaxem.e_step(model, start, x, weights=counts))
    np.testing.assert_allclose([weights[0], *probs.T.ravel()], [0.42, 0.35, 0.46, 0.34, 0.47], atol=0.005)


def test_two_thousand_columns_and_a_value_never_seen():
    rng, groups = np.random.default_rng(0), np.arange(200) % 2
    x = rng.uniform(size=(200, 2000)) < rng.uniform(0.2, 0.8, (2, 2000))[groups]
    x[:, 0], model = False, jaxem.Mixture(jaxem.Bernoulli(), 2)
    params = jaxem.fit(model, x, algorithm=jaxem.batch_em()).params
    x[:, 0] = True
    assert np.isfinite(jaxem.log_prob(model, params, x)).all()
    assert np.mean(jaxem.predict(model, params, x) == groups) in (0, 1)


@pytest.mark.parametrize(
    ("family", "value", "message"),
    [
        (jaxem.Bernoulli(), 2, "2 at row 3, column 1 must be 0 or 1"),
        (jaxem.Categorical([5, 3]), 3, "3 at row 3, column 1 must be a category"),
        (jaxem.Categorical([5, 3, 2]), 0, "for 3 columns, but there are 2"),
        (jaxem.Poisson(), -1, "-1 at row 3, column 1 must be a whole number"),
        (jaxem.Poisson(), 0.5, "0.5 at row 3, column 1 must be a whole number"),
    ],
)
def test_values_out_of_range_are_refused(family, value, message):
    x = np.eye(6, 2)
    x[3, 1] = value
    with pytest.raises(ValueError, match=message):
        jaxem.fit(jaxem.Mixture(family, 2), x)


@pytest.mark.parametrize(
    ("name", "n_components", "published"),
    [("carcinoma", 4, -289.2858), ("values", 3, -503.3011), ("gss82", 4, -2746.621), ("election", 3, -16714.66)],
)
def test_published_latent_class_fits(name, n_components, published):
    x = public_data(f"{name}.csv").dropna() - 1
    result = jaxem.fit(jaxem.Mixture(jaxem.Categorical((x.max() + 1).astype(int)), n_components), x)
    assert result.log_likelihood > published - 0.01


def test_published_poisson_fits():
    deaths = public_data("hasselblad_deaths.csv")
    result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), 2), deaths.iloc[:, 0], weights=deaths.days)
    assert result.log_likelihood > -1989.946 - 0.01
    np.testing.assert_allclose(np.sort(np.ravel(result.params.components.rate)), [1.2561, 2.6634], atol=0.02)
    quakes = public_data("earthquakes.csv").iloc[:, -1]
    assert jaxem.fit(jaxem.Mixture(jaxem.Poisson(), 3), quakes).log_likelihood > -356.8489 - 0.01
