"""The public names, which users reach as `jaxem.fit` and so on."""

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
from jaxem.analysis.selection import Selection, select
from jaxem.analysis.uncertainty import standard_errors
from jaxem.core.algorithm import Algorithm, Info, Minibatch, Request
from jaxem.core.expectation import Expectation, merge, restate, zero_expectation
from jaxem.core.rules import Hard, Rule, Sampled, Soft, Tempered
from jaxem.core.status import Status
from jaxem.core.trees import pytree, static
from jaxem.data.sequences import Sequences
from jaxem.data.stream import Stream
from jaxem.families.density import Density
from jaxem.families.discrete import Bernoulli, BernoulliParams, Categorical, CategoricalParams
from jaxem.families.exponential import ExponentialFamily, ExponentialFamilyParams
from jaxem.families.gamma import Gamma, GammaParams
from jaxem.families.gaussian import Gaussian, GaussianParams
from jaxem.families.independent import Independent
from jaxem.families.linear import FactorAnalyzer, FactorAnalyzerParams, LinearRegression, LinearRegressionParams
from jaxem.families.multinomial import Multinomial, MultinomialParams
from jaxem.families.poisson import Poisson, PoissonParams
from jaxem.families.priors import BetaPrior, DirichletPrior, GammaPrior, NormalPrior
from jaxem.families.student import StudentT, StudentTParams
from jaxem.fitting.fit import fit, init_params, iterate
from jaxem.fitting.inference import impute, log_prob, posterior, predict, predict_brackets
from jaxem.fitting.result import Result
from jaxem.fitting.simulation import sample
from jaxem.fitting.steps import e_step, elbo, expectation, m_step, step
from jaxem.models.hmm import HMM, HMMParams
from jaxem.models.kmeans import KMeans, KMeansParams
from jaxem.models.latent import LatentModel
from jaxem.models.mixture import Mixture, MixtureParams
from jaxem.models.nodes import Nodes
from jaxem.models.pcfg import PCFG, Grammar, PCFGParams, Tree
from jaxem.storage.models import load, load_notes, save

__all__ = [
    "HMM",
    "PCFG",
    "Algorithm",
    "Batch",
    "Bernoulli",
    "BernoulliParams",
    "BetaPrior",
    "Categorical",
    "CategoricalParams",
    "ClosedForm",
    "Comparison",
    "Cooling",
    "Density",
    "DirichletPrior",
    "Expectation",
    "ExponentialFamily",
    "ExponentialFamilyParams",
    "FactorAnalyzer",
    "FactorAnalyzerParams",
    "Gamma",
    "GammaParams",
    "GammaPrior",
    "Gaussian",
    "GaussianParams",
    "Gradient",
    "Grammar",
    "Growth",
    "HMMParams",
    "Hard",
    "Incremental",
    "Independent",
    "Info",
    "KMeans",
    "KMeansParams",
    "LatentModel",
    "Lazy",
    "LinearRegression",
    "LinearRegressionParams",
    "Minibatch",
    "Mixture",
    "MixtureParams",
    "Multinomial",
    "MultinomialParams",
    "Nodes",
    "NormalPrior",
    "PCFGParams",
    "Poisson",
    "PoissonParams",
    "PowerDecay",
    "Request",
    "Result",
    "Rule",
    "Sampled",
    "Selection",
    "Sequences",
    "Soft",
    "Sparse",
    "Status",
    "Stepwise",
    "Stream",
    "StudentT",
    "StudentTParams",
    "Tempered",
    "Tree",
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
    "impute",
    "incremental_em",
    "information",
    "init_params",
    "iterate",
    "lazy_em",
    "load",
    "load_notes",
    "log_prob",
    "m_step",
    "merge",
    "monte_carlo_em",
    "n_parameters",
    "posterior",
    "predict",
    "predict_brackets",
    "pytree",
    "restate",
    "sample",
    "save",
    "select",
    "sparse_em",
    "squarem",
    "standard_errors",
    "static",
    "step",
    "stepwise_em",
    "zero_expectation",
]
