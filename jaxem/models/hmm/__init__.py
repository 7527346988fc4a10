"""Hidden Markov models."""

from jaxem.models.hmm.model import HMM, HMMParams

__all__ = ["HMM", "HMMParams"]
