"""What each component says of each column, in terms that are the same for every family."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxem.core.model import Model
from jaxem.families.discrete import Bernoulli, Categorical
from jaxem.families.gamma import Gamma
from jaxem.families.gaussian import Gaussian
from jaxem.families.independent import Independent
from jaxem.families.linear import FactorAnalyzer
from jaxem.families.multinomial import Multinomial
from jaxem.families.poisson import Poisson
from jaxem.families.student import StudentT
from jaxem.models.kmeans import KMeans


class Profile(NamedTuple):
    """In NumPy arrays. A component's covariance is diag(noise) + factors · factorsᵀ; for `StudentT`, its scale is."""

    mean: np.ndarray
    """(components, columns), and NaN in a column of categories."""
    noise: np.ndarray
    """(components, columns)."""
    factors: np.ndarray
    """(components, columns, any number)."""
    categories: dict[int, np.ndarray]
    """For each column of categories, their probabilities as (components, categories)."""

    @property
    def numeric(self) -> list[int]:
        return [column for column in range(self.mean.shape[1]) if column not in self.categories]

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self.noise + np.square(self.factors).sum(2))

    def along(self, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and covariances of the components' projections on `directions`, of shape (columns, n)."""
        factors = directions.T @ self.factors
        means = self.mean[:, self.numeric] @ directions[self.numeric]
        return means, (directions.T * self.noise[:, None]) @ directions + factors @ factors.mT


def profile(model: Model, params: Any) -> Profile | None:
    """None where the parameters do not tell, as for a regression or a family of the user's own."""
    if isinstance(model, KMeans):
        return _unrelated(np.asarray(params.centers), 0)
    return _of_family(model.support(), jax.tree.map(np.asarray, params[-1])) if hasattr(model, "family") else None


def _of_family(family: Any, params: Any) -> Profile | None:
    match family:
        case Gaussian():
            return _of_gaussian(family.covariance, params)
        case StudentT():
            return _of_gaussian(family.covariance, params.normal)
        case FactorAnalyzer():
            return Profile(params.mean, params.noise, params.loadings, {})
        case Poisson():
            return _unrelated(params.rate, params.rate)
        case Gamma():
            return _unrelated(params.shape / params.rate, params.shape / params.rate**2)
        case Bernoulli() | Multinomial():
            return _unrelated(params.probs, params.probs * (1 - params.probs))
        case Categorical():
            sizes = family.sizes(params.probs.shape[1])
            categories = {column: params.probs[:, column, :size] for column, size in enumerate(sizes)}
            return _unrelated(np.full(params.probs.shape[:2], np.nan), 0)._replace(categories=categories)
        case Independent():
            parts = list(filter(None, map(_of_family, family.families, params)))
            return _joined(parts, family.columns) if len(parts) == len(params) else None
    return None


def _unrelated(mean: np.ndarray, variance: Any) -> Profile:
    return Profile(mean, np.broadcast_to(variance, mean.shape), np.zeros((*mean.shape, 0)), {})


def _of_gaussian(covariance: str, params: Any) -> Profile:
    mean, spread = params.mean, params.spread
    if covariance in ("diag", "spherical"):
        return _unrelated(mean, spread.reshape(len(mean), -1))
    factor = spread if params.factored else np.linalg.cholesky(spread)
    return Profile(mean, np.zeros_like(mean), np.broadcast_to(factor, (*mean.shape, mean.shape[1])), {})


def _joined(parts: list[Profile], groups: Any) -> Profile:
    order, ends = np.argsort(np.concatenate(groups)), np.cumsum([part.factors.shape[2] for part in parts])
    apart = [
        (part.mean, part.noise, np.pad(part.factors, ((0, 0), (0, 0), (end - part.factors.shape[2], ends[-1] - end))))
        for part, end in zip(parts, ends, strict=True)
    ]
    mean, noise, factors = (np.concatenate(each, axis=1)[:, order] for each in zip(*apart, strict=True))
    categories = {
        group[n]: each for part, group in zip(parts, groups, strict=True) for n, each in part.categories.items()
    }
    return Profile(mean, noise, factors, categories)
