"""A replacement for `sklearn.mixture.GaussianMixture`."""

from typing import Any

import jax
import numpy as np
from sklearn.utils import check_array

import jaxem
from jaxem.core.checks import check_choice, check_shape
from jaxem.sklearn.mixture import DensityEstimator
from jaxem.sklearn.padding import Padded

STARTS = {
    "auto": None,
    "kmeans": "kmeans",
    "k-means++": "kmeans++",
    "random": "assignments",
    "random_from_data": "rows",
}


class GaussianMixture(DensityEstimator):
    """A Gaussian mixture, with the arguments, methods and fitted attributes of scikit-learn's.

    Args:
        tol: The estimated gain that may remain, in nats a row, where scikit-learn's bounds the last step's gain.
        reg_covar: Added to every variance. None is needed, since variances have a floor in each column's own units.
        max_iter: The most passes over the data. The default is that of `jaxem.fit`.
        n_init: The number of starts. `"auto"` leaves it to the default recipe, and is 1 for a named algorithm.
        init_params: One of scikit-learn's four, or `"auto"` for a mix of them.
        verbose_interval: Has no effect: `verbose` shows a progress bar.
        algorithm: `"auto"` for jaxem's default recipe, `"batch"` for scikit-learn's iterations, the name of another
            algorithm, or one such as `jaxem.stepwise_em(1024)`.
        dtype: `"float32"` or `"float64"`, to compute in. The default follows the input.

    Attributes:
        params_: The `jaxem.MixtureParams` that `weights_`, `means_` and `precisions_cholesky_` amount to.
        status_: A `jaxem.Status`, which says how the fit ended.

    Examples:
        >>> from jaxem.sklearn import GaussianMixture
        >>> _, _, x = example
        >>> sorted(GaussianMixture(2, algorithm="batch", random_state=0).fit(x).means_[:, 0].round().tolist())
        [0.0, 4.0]
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | None = None,
        reg_covar: float = 0.0,
        max_iter: int | None = None,
        n_init: int | str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        algorithm: str | jaxem.Algorithm = "auto",
        dtype: Any = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.algorithm = algorithm
        self.dtype = dtype

    @property
    def params_(self) -> jaxem.MixtureParams:
        # From the factor, as in scikit-learn: it holds a thin covariance that rounding would make singular.
        means, factor = np.asarray(self.means_), np.asarray(self.precisions_cholesky_, float)
        spread = np.linalg.inv(factor).mT if self._dense else factor**-2
        leaves: Any = means, spread.astype(means.dtype)
        return jaxem.MixtureParams(self.weights_, jaxem.GaussianParams.tree_unflatten(self._dense, leaves))

    @params_.setter
    def params_(self, params: Any) -> None:
        self.weights_, self.means_ = params.weights, params.components.mean
        spread = np.asarray(params.components.spread, float)
        if self._dense:
            factor = np.triu(np.linalg.inv(spread.mT))
            derived = spread @ spread.mT, factor, factor @ factor.mT
        else:
            derived = spread, spread**-0.5, 1 / spread
        self.covariances_, self.precisions_cholesky_, self.precisions_ = (
            each.astype(self.means_.dtype) for each in derived
        )

    @property
    def _dense(self) -> bool:
        return self.covariance_type in ("full", "tied")

    def _family(self) -> jaxem.Gaussian:
        return jaxem.Gaussian(self.covariance_type, reg_covar=None if self.reg_covar == 0 else self.reg_covar)

    def _start(self, X: Any, rows: Padded, key: jax.Array) -> Any:
        check_choice("init_params", self.init_params, STARTS)
        method, given = STARTS[self.init_params], (self.weights_init, self.means_init, self.precisions_init)
        if all(each is None for each in given):
            return method
        start: list[Any] = [*given[:2], None if given[2] is None else self._covariances_init(X.shape[1])]
        if any(each is None for each in start):
            drawn = jaxem.init_params(self._model(), rows.x, key, init=method or "kmeans", weights=rows.weights)
            start = [b if a is None else a for a, b in zip(start, (drawn.weights, *drawn.components), strict=True)]
        return jaxem.MixtureParams(start[0], jaxem.GaussianParams(*start[1:]))

    def _covariances_init(self, n_columns: int) -> np.ndarray:
        precisions = check_array(self.precisions_init, dtype=float, ensure_2d=False, allow_nd=True)
        k, d = self.n_components, n_columns
        shape = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[self.covariance_type]
        check_shape("precisions_init", precisions, shape, f"{k} {self.covariance_type} Gaussians in {d} columns")
        if not np.all((np.linalg.eigvalsh(precisions) if self._dense else precisions) > 0):
            raise ValueError("precisions_init must be positive definite.")
        return np.linalg.inv(precisions) if self._dense else 1 / precisions
