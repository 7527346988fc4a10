"""Expectation-Maximization in JAX."""

from jaxem.algorithms.named import batch_em, generalized_em, stepwise_em
from jaxem.algorithms.schedules import PowerDecay
from jaxem.core.expectation import Expectation, elbo, merge
from jaxem.core.status import Status
from jaxem.families.gaussian import Gaussian, GaussianParams
from jaxem.fitting.fit import fit
from jaxem.fitting.inference import log_prob, posterior, predict, sample
from jaxem.fitting.steps import e_step, m_step, step
from jaxem.models.kmeans import KMeans, KMeansParams
from jaxem.models.mixture import Mixture, MixtureParams
