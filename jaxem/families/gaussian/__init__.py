"""Gaussians with full, tied, diagonal or spherical covariances."""

from jaxem.families.gaussian.family import Gaussian
from jaxem.families.gaussian.params import GaussianParams

__all__ = ["Gaussian", "GaussianParams"]
