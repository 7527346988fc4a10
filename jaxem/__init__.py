"""Expectation-Maximization in JAX."""

from jaxem import information
from jaxem.algorithms.maximizers import ClosedForm, Gradient
from jaxem.algorithms.memories import Batch, Incremental, Stepwise
from jaxem.algorithms.named import (
    annealed_em,
    batch_em,
    em,
    generalized_em,
    hard_em,
    incremental_em,
    lazy_em,
    monte_carlo_em,
    sparse_em,
    squarem,
    stepwise_em,
)
from jaxem.algorithms.schedules import Cooling, Growth, PowerDecay
from jaxem.algorithms.sparse import Lazy, Sparse
from jaxem.analysis.comparison import Comparison, compare
from jaxem.analysis.criteria import aic, bic, icl, n_parameters
from jaxem.analysis.implicit import fixed_point
from jaxem.core.algorithm import Algorithm, Info, Minibatch, Request
from jaxem.core.expectation import Expectation, elbo, merge, restate
from jaxem.core.rules import Hard, Rule, Sampled, Soft, Tempered
from jaxem.core.status import Status
from jaxem.core.trees import pytree, static
from jaxem.families.discrete import Bernoulli, BernoulliParams, Categorical, CategoricalParams
from jaxem.families.gaussian import Gaussian, GaussianParams
from jaxem.families.poisson import Poisson, PoissonParams
from jaxem.fitting.fit import fit, init_params, iterate
from jaxem.fitting.inference import log_prob, posterior, predict, sample
from jaxem.fitting.result import Result
from jaxem.fitting.steps import e_step, expectation, m_step, step
from jaxem.models.kmeans import KMeans, KMeansParams
from jaxem.models.mixture import Mixture, MixtureParams

__all__ = [
    "Algorithm",
    "Batch",
    "Bernoulli",
    "BernoulliParams",
    "Categorical",
    "CategoricalParams",
    "ClosedForm",
    "Comparison",
    "Cooling",
    "Expectation",
    "Gaussian",
    "GaussianParams",
    "Gradient",
    "Growth",
    "Hard",
    "Incremental",
    "Info",
    "KMeans",
    "KMeansParams",
    "Lazy",
    "Minibatch",
    "Mixture",
    "MixtureParams",
    "Poisson",
    "PoissonParams",
    "PowerDecay",
    "Request",
    "Result",
    "Rule",
    "Sampled",
    "Soft",
    "Sparse",
    "Status",
    "Stepwise",
    "Tempered",
    "aic",
    "annealed_em",
    "batch_em",
    "bic",
    "compare",
    "e_step",
    "elbo",
    "em",
    "expectation",
    "fit",
    "fixed_point",
    "generalized_em",
    "hard_em",
    "icl",
    "incremental_em",
    "information",
    "init_params",
    "iterate",
    "lazy_em",
    "log_prob",
    "m_step",
    "merge",
    "monte_carlo_em",
    "n_parameters",
    "posterior",
    "predict",
    "pytree",
    "restate",
    "sample",
    "sparse_em",
    "squarem",
    "static",
    "step",
    "stepwise_em",
]
