"""Mixtures as density estimators."""

import numbers
import warnings
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted

import jaxem
from jaxem.sklearn.base import Estimator, check_weights, computing_in, total_weight, weighted_sum
from jaxem.sklearn.padding import Padded, padded_size

ADVICE = {
    jaxem.Status.MAX_PASSES: "Raise max_iter or tol.",
    jaxem.Status.COINCIDENT: "Two components are all but equal; try fewer.",
    jaxem.Status.COLLAPSED: "A component has no variance in some direction; try fewer components, or reg_covar.",
}


class MixtureEstimator(Estimator):
    """What every estimator of a `jaxem.Mixture` can do."""

    family: Any = None

    def _family(self) -> Any:
        return jaxem.Gaussian() if self.family is None else self.family

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = getattr(self.family, "takes_gaps", True)
        tags.input_tags.sparse = getattr(self.family, "takes_sparse", False)
        return tags

    def _fit(self, X: Any, weights: np.ndarray | None, labels: np.ndarray | None = None) -> jaxem.Result:
        result, weight = super()._fit(X, weights, labels), total_weight(X, weights)
        seen = result.history.objective[~np.isnan(result.history.passes)]
        self.lower_bound_, self.lower_bounds_ = float(result.objective) / weight, (seen / weight).tolist()
        if self.status_ != jaxem.Status.CONVERGED and self.max_iter != 0:
            message = f"The fit ended with the status {self.status_}. {ADVICE.get(self.status_, '')}"
            warnings.warn(message.strip(), ConvergenceWarning, stacklevel=3)
        return result

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each component given each row, as (rows, components)."""
        return self._ask(jaxem.posterior, self._rows(X, reset=False))

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""
        return self._ask(jaxem.log_prob, self._rows(X, reset=False))


class DensityEstimator(DensityMixin, MixtureEstimator):
    """The methods of scikit-learn's `GaussianMixture`."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to `X`, of shape (rows, columns), in which NaN is a missing value. A row of weight 2 counts as two."""
        X = self._rows(X, reset=True)
        self._fit(X, check_weights(sample_weight, X))
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit a first batch as `fit` does, and take one step of stepwise EM on each later one."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        _, log_likelihood, weight = self._step(X, sample_weight)
        self.lower_bound_ = log_likelihood / weight
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return the most probable component of each row."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable component of each row."""
        return self._ask(jaxem.predict, self._rows(X, reset=False)).astype(np.intp, copy=False)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the rows."""
        log_likelihood, weight = self._totals(X, sample_weight)
        return log_likelihood / weight

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's criterion. Lower is better."""
        return -2 * self._totals(X, sample_weight)[0] + 2 * self._n_parameters()

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Schwarz's criterion. Lower is better."""
        log_likelihood, weight = self._totals(X, sample_weight)
        return -2 * log_likelihood + float(np.log(weight)) * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Random rows and their components, in the order of the components."""
        check_is_fitted(self)
        size = padded_size(int(check_scalar(n_samples, "n_samples", numbers.Integral, min_val=1)))
        with computing_in(self.weights_.dtype):
            X, components = map(np.asarray, jaxem.sample(self._model(), self.params_, self._key(), size))
        order = np.argsort(components[:n_samples], kind="stable")
        return X[order], components[order].astype(np.intp)

    def _model(self) -> jaxem.Mixture:
        return jaxem.Mixture(self._family(), self.n_components)

    def _totals(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """The log-likelihood and the weight of the rows."""
        log_densities = self.score_samples(X)
        weights = check_weights(sample_weight, log_densities)
        return weighted_sum(log_densities, weights), total_weight(log_densities, weights)

    def _n_parameters(self) -> int:
        return jaxem.n_parameters(self._model(), self.params_)


class MixtureModel(DensityEstimator):
    """A mixture of any jaxem family, with the methods of `GaussianMixture`.

    Args:
        family: Such as `jaxem.Poisson()`. The default is `jaxem.Gaussian("full")`. For a regression, the last column
            of `X` is the response.
        n_components: The number of components.
        algorithm: `"auto"` for jaxem's default recipe, the name of an algorithm such as `"batch"`, or one itself.
        init: As in `jaxem.fit`: `"kmeans"`, `"kmeans++"`, `"rows"`, `"assignments"` or parameters.
        n_init: The number of starts.
        max_iter: The most passes over the data.
        tol: The estimated gain that may remain, in nats a row.
        warm_start: Whether a fit starts from the last one's parameters.
        random_state: As everywhere in scikit-learn.
        verbose: Whether to show progress.
        dtype: `"float32"` or `"float64"`, to compute in. The default follows the input.

    Attributes:
        params_: The `jaxem.MixtureParams`, in NumPy arrays.
        weights_, components_: Its two parts.
        converged_, status_, n_iter_: How the fit ended, and after how many passes.
        lower_bound_, lower_bounds_: The objective per row, at the end and along the way.

    Examples:
        >>> from jaxem.sklearn import MixtureModel
        >>> counts = [[0], [1], [2], [19], [20], [21]]
        >>> model = MixtureModel(jaxem.Poisson(), 2, algorithm="batch", random_state=0).fit(counts)
        >>> sorted(model.components_.rate.round().ravel().tolist())
        [1.0, 20.0]
    """

    def __init__(
        self,
        family: Any = None,
        n_components: int = 1,
        *,
        algorithm: str | jaxem.Algorithm = "auto",
        init: Any = None,
        n_init: int | str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: int = 0,
        dtype: Any = None,
    ) -> None:
        self.family = family
        self.n_components = n_components
        self.algorithm = algorithm
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose
        self.dtype = dtype

    @property
    def weights_(self) -> np.ndarray:
        return self.params_.weights

    @property
    def components_(self) -> Any:
        return self.params_.components

    def _start(self, X: Any, rows: Padded, key: jax.Array) -> Any:
        return self.init
