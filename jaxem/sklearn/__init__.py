"""Estimators for scikit-learn, as thin layers over `jaxem.fit`. They need the extra `jaxem[sklearn]`."""

from jaxem.sklearn.classifier import MixtureClassifier
from jaxem.sklearn.gaussian import GaussianMixture
from jaxem.sklearn.kmeans import KMeans
from jaxem.sklearn.mixture import MixtureModel

__all__ = ["GaussianMixture", "KMeans", "MixtureClassifier", "MixtureModel"]
