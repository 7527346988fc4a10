"""Every family, with parameters for 2 components in 4 columns and SciPy's density. A new one joins by adding a row."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxem

RNG = np.random.default_rng(0)
WEIGHTS = np.array([0.3, 0.7])
SIZES = [3, 2, 4, 3]
LEVELS = RNG.dirichlet(np.ones(4), (2, 4)) * (np.arange(4) < np.array(SIZES)[:, None])
LEVELS /= LEVELS.sum(2, keepdims=True)
WORDS = RNG.dirichlet(np.ones(30), (2, 4))
MEANS = np.array([[0.0, 1, 2, 3], [3, -2, 2, 0]])
FACTORS = RNG.normal(size=(2, 4, 1))
VARIANCES = RNG.uniform(0.5, 2, (2, 4))
MATRICES = FACTORS @ FACTORS.mT + VARIANCES[:, None] * np.eye(4)
RATES = np.array([[0.3, 5, 70, 2], [1, 9, 60, 1]])


class Case(NamedTuple):
    family: Any
    components: Any
    log_density: Any
    """Of one row, which may have gaps, under one component's fields."""
    gaps: bool = True

    @property
    def model(self):
        return jaxem.Mixture(self.family, 2)

    @property
    def params(self):
        return jaxem.MixtureParams(WEIGHTS, self.components)

    def draw(self, n_rows, missing=0.0):
        rng, key = np.random.default_rng(1), jax.random.key(0)
        if self.family.n_responses:
            x = rng.normal(5, 2, (n_rows, 3))
            x = np.column_stack([x, jaxem.sample(self.model, self.params, key, x)[0]])
            x[rng.uniform(size=n_rows) < missing, 3] = np.nan
            return x[:, :3], x[:, 3]
        x = np.asarray(jaxem.sample(self.model, self.params, key, n_rows)[0], float)
        if self.components is LARGE_RATES:  # JAX's own sampler is too coarse at such rates in float32.
            x = rng.poisson(LARGE_RATES.rate[rng.choice(2, n_rows, p=WEIGHTS)]).astype(float)
        return np.where(rng.uniform(size=x.shape) < missing * self.gaps, np.nan, x)

    def log_joints(self, data):
        rows = np.column_stack(data) if isinstance(data, tuple) else data
        return np.log(WEIGHTS) + [[self.log_density(row, k) for k in range(2)] for row in rows]


def by_column(log_density, *fields):
    return lambda row, k: log_density(np.where(np.isnan(row), 1, row), *(f[k] for f in fields))[~np.isnan(row)].sum()


def categorical(row, probs):
    return np.log(probs[np.arange(len(row)), row.astype(int)])


def normal(matrices):
    def log_density(row, k):
        seen = ~np.isnan(row)
        return (
            stats.multivariate_normal(MEANS[k, seen], matrices[k][seen][:, seen]).logpdf(row[seen]) if any(seen) else 0
        )

    return log_density


def gaussian(covariance, packed, matrices):
    return Case(jaxem.Gaussian(covariance), jaxem.GaussianParams(MEANS, packed), normal(matrices))


def independent(row, k):
    counts = by_column(stats.poisson.logpmf, RATES[:, [0, 3]])(row[[0, 3]], k)
    return counts + by_column(stats.norm.logpdf, MEANS[:, :2], VARIANCES[:, :2] ** 0.5)(row[1:3], k)


def regression(row, k):
    return 0 if np.isnan(row[3]) else stats.norm.logpdf(row[3], MEANS[k, 3] + row[:3] @ MEANS[k, :3], [1, 0.5][k])


def logistic(center, x):
    return jax.scipy.stats.logistic.logpdf(x - center).sum()


COINS = np.array([[0.1, 0.2, 0.9, 0.7], [0.8, 0.7, 0.3, 0.2]])
SHARES = COINS / COINS.sum(1, keepdims=True)
LARGE_RATES = jaxem.PoissonParams(np.array([[0.3, 1e6, 70, 2], [1, 1.002e6, 60, 1]]))
SHARP = np.array([[2.0, 1e5, 3, 1], [5, 2e5, 3, 9]])
EXPONENTIAL = jaxem.ExponentialFamily(
    statistics=lambda x: -x,
    log_normalizer=lambda rate: -jnp.log(rate).sum(),
    from_moments=lambda mean: -1 / mean,
    draw=lambda key, rate: jax.random.exponential(key, rate.shape) / rate,
)
LOGISTIC = jaxem.Density(
    logistic,
    init=lambda key, x: jax.random.choice(key, x),
    draw=lambda key, center: center + jax.random.logistic(key, center.shape),
)

FAMILIES = {
    "full": gaussian("full", MATRICES, MATRICES),
    "tied": gaussian("tied", MATRICES[0], MATRICES[[0, 0]]),
    "diag": gaussian("diag", VARIANCES, VARIANCES[:, None] * np.eye(4)),
    "spherical": gaussian("spherical", VARIANCES[:, 0], VARIANCES[:, :1, None] * np.eye(4)),
    "bernoulli": Case(jaxem.Bernoulli(), jaxem.BernoulliParams(COINS), by_column(stats.bernoulli.logpmf, COINS)),
    "categorical": Case(jaxem.Categorical(SIZES), jaxem.CategoricalParams(LEVELS), by_column(categorical, LEVELS)),
    "many categories": Case(jaxem.Categorical(30), jaxem.CategoricalParams(WORDS), by_column(categorical, WORDS)),
    "poisson": Case(jaxem.Poisson(), jaxem.PoissonParams(RATES), by_column(stats.poisson.logpmf, RATES)),
    "large poisson": Case(jaxem.Poisson(), LARGE_RATES, by_column(stats.poisson.logpmf, LARGE_RATES.rate)),
    "gamma": Case(
        jaxem.Gamma(),
        jaxem.GammaParams(4 * VARIANCES, RATES),
        by_column(stats.gamma.logpdf, 4 * VARIANCES, 0 * RATES, 1 / RATES),
    ),
    "sharp gamma": Case(
        jaxem.Gamma(), jaxem.GammaParams(SHARP, SHARP / 2), by_column(stats.gamma.logpdf, SHARP, 0 * SHARP, 2 / SHARP)
    ),
    "multinomial": Case(
        jaxem.Multinomial(n_trials=12),
        jaxem.MultinomialParams(SHARES),
        lambda row, k: stats.multinomial.logpmf(row, 12, SHARES[k]),
        gaps=False,
    ),
    "student": Case(
        jaxem.StudentT(),
        jaxem.StudentTParams(MEANS, MATRICES, [3.0, 5.0]),
        lambda row, k: stats.multivariate_t(MEANS[k], MATRICES[k], [3, 5][k]).logpdf(row),
        gaps=False,
    ),
    "factors": Case(
        jaxem.FactorAnalyzer(1), jaxem.FactorAnalyzerParams(MEANS, FACTORS, VARIANCES), normal(MATRICES), gaps=False
    ),
    "regression": Case(
        jaxem.LinearRegression(),
        jaxem.LinearRegressionParams(MEANS[:, 3], MEANS[:, :3], np.array([1, 0.25])),
        regression,
    ),
    "independent": Case(
        jaxem.Independent([jaxem.Poisson(), jaxem.Gaussian("diag")], [[0, 3], [1, 2]]),
        (jaxem.PoissonParams(RATES[:, [0, 3]]), jaxem.GaussianParams(MEANS[:, :2], VARIANCES[:, :2])),
        independent,
    ),
    "exponential": Case(
        EXPONENTIAL,
        jaxem.ExponentialFamilyParams(RATES**2),
        by_column(stats.expon.logpdf, 0 * RATES, RATES**-2),
        gaps=False,
    ),
    "density": Case(LOGISTIC, 2 * MEANS, by_column(stats.logistic.logpdf, 2 * MEANS), gaps=False),
}
