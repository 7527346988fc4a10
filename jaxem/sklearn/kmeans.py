"""A replacement for `sklearn.cluster.KMeans`."""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import euclidean_distances
from sklearn.utils import Tags, check_array, check_random_state

import jaxem
from jaxem.core.checks import check_choice
from jaxem.sklearn.base import Estimator, check_weights, total_weight, weighted_sum
from jaxem.sklearn.padding import Padded

STARTS = {"auto": None, "k-means++": "kmeans++", "random": "rows"}


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """k-means, with the arguments, methods and fitted attributes of scikit-learn's. Sparse input is made dense.

    Args:
        init: `"k-means++"`, `"random"`, `"auto"` for a mix of them, centers, or a function that gives centers.
        n_init: The number of starts. `"auto"` leaves it to the default recipe, and is 1 for a named algorithm.
        max_iter: The most passes over the data. The default is that of `jaxem.fit`.
        tol: The estimated gain that may remain, per row and in units of the clusters' variance.
        copy_x: Has no effect: the input is never changed.
        algorithm: `"auto"` for jaxem's default recipe; `"batch"`, `"lloyd"` or `"elkan"` for Lloyd's iterations;
            `"stepwise"` for minibatches; or an algorithm such as `jaxem.stepwise_em(1024)`.
        dtype: `"float32"` or `"float64"`, to compute in. The default follows the input.

    Examples:
        >>> from jaxem.sklearn import KMeans
        >>> model = KMeans(2, init=[[0.0], [5.0]], algorithm="lloyd")
        >>> model.fit([[0.0], [1.0], [10.0], [11.0]]).cluster_centers_.tolist()
        [[0.5], [10.5]]
    """

    _algorithms: ClassVar[dict[str, Callable[[], jaxem.Algorithm]]] = {
        **dict.fromkeys(("batch", "lloyd", "elkan"), jaxem.hard_em),
        "stepwise": jaxem.stepwise_em,
        "incremental": jaxem.incremental_em,
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str | jaxem.Algorithm = "auto",
        dtype: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.dtype = dtype

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to `X`, of shape (rows, columns). A row of weight 2 counts as two."""
        X = self._rows(X, reset=True)
        weights = check_weights(sample_weight, X)
        try:
            self.inertia_ = float(self._fit(X, weights).objective)
        except ValueError as refusal:
            if "distinct rows" not in str(refusal):
                raise
            # scikit-learn answers here with a warning, and pipelines count on that.
            warnings.warn(f"{refusal} Some centers repeat.", ConvergenceWarning, stacklevel=2)
            self._center_on_distinct_rows(X, weights)
        self.labels_ = self._labels(X)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit a first batch as `fit` does, and take one step on each later one, which `labels_` then describes."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        X, log_likelihood, _ = self._step(X, sample_weight)
        self.inertia_, self.labels_ = -2 * log_likelihood, self._labels(X)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The nearest center to each row."""
        return self._labels(self._rows(X, reset=False))

    def transform(self, X: Any) -> np.ndarray:
        """The distance from each row to each center, as (rows, clusters)."""
        X = self._rows(X, reset=False)
        # Far from the origin, the expanded square would lose the distances to rounding.
        origin = self.cluster_centers_.mean(0, dtype=float)
        distances = euclidean_distances(np.asarray(X) - origin, self.cluster_centers_ - origin)
        return distances.astype(self._precision(X, self.params_), copy=False)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X`."""
        X = self._rows(X, reset=False)
        return 2 * weighted_sum(self._ask(jaxem.log_prob, X), check_weights(sample_weight, X))

    @property
    def params_(self) -> jaxem.KMeansParams:
        return jaxem.KMeansParams(self.cluster_centers_)

    @params_.setter
    def params_(self, params: Any) -> None:
        self.cluster_centers_ = params.centers

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _rows(self, X: Any, *, reset: bool) -> Any:
        X = super()._rows(X, reset=reset)
        return X.toarray() if hasattr(X, "toarray") else X

    def _model(self) -> jaxem.KMeans:
        return jaxem.KMeans(self.n_clusters)

    def _start(self, X: Any, rows: Padded, key: jax.Array) -> Any:
        if isinstance(self.init, str):
            check_choice("init", self.init, STARTS)
            return STARTS[self.init]
        random_state = check_random_state(self.random_state)
        centers = self.init(X, self.n_clusters, random_state=random_state) if callable(self.init) else self.init
        return jaxem.KMeansParams(check_array(centers, input_name="init"))

    def _labels(self, X: Any) -> np.ndarray:
        return self._ask(jaxem.predict, X).astype(np.int32, copy=False)

    def _center_on_distinct_rows(self, X: Any, weights: np.ndarray | None) -> None:
        rows = np.asarray(X, self._precision(X))
        distinct = np.unique(rows if weights is None else rows[weights > 0], axis=0)
        self.cluster_centers_ = np.resize(distinct, (self.n_clusters, X.shape[1]))
        self.inertia_, self.n_iter_, self.converged_, self.status_ = 0.0, 1, False, jaxem.Status.COINCIDENT
        self._weight_seen, self._stream = total_weight(X, weights), None
