"""A mixture with one component for each class."""

from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import assert_all_finite, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

import jaxem
from jaxem.sklearn.base import check_weights
from jaxem.sklearn.mixture import MixtureEstimator
from jaxem.sklearn.padding import Padded


class MixtureClassifier(ClassifierMixin, MixtureEstimator):
    """A classifier that also learns from rows without labels, by EM (Nigam, McCallum, Thrun and Mitchell, 2000).

    The label −1 means unknown, as in `sklearn.semi_supervised`, unless `y` holds just the two classes −1 and 1.
    With every row labelled, this is discriminant analysis or naive Bayes, according to the family.

    Args:
        family: What each class emits, such as `jaxem.Bernoulli()`. The default is `jaxem.Gaussian("full")`.
        algorithm, n_init, max_iter, tol, random_state, verbose, dtype: As in `MixtureModel`.

    Attributes:
        classes_: The labels, in the order of the components.
        transduction_: The label of each training row: its own, or else the most probable.
        params_, converged_, status_, n_iter_, lower_bound_, lower_bounds_: As in `MixtureModel`.

    Examples:
        >>> from jaxem.sklearn import MixtureClassifier
        >>> _, _, x = example
        >>> y = ["low"] * 3 + [-1] * 194 + ["high"] * 3
        >>> MixtureClassifier(algorithm="batch", random_state=0).fit(x, y).predict([[0, 1], [4, 5]]).tolist()
        ['low', 'high']
    """

    def __init__(
        self,
        family: Any = None,
        *,
        algorithm: str | jaxem.Algorithm = "auto",
        n_init: int | str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Any = None,
        verbose: int = 0,
        dtype: Any = None,
    ) -> None:
        self.family = family
        self.algorithm = algorithm
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose
        self.dtype = dtype

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `X`, of shape (rows, columns), in which NaN is a missing value, and to its labels `y`."""
        if y is None:
            raise ValueError("MixtureClassifier requires y to be passed, but the target y is None.")
        X, y = self._rows(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(X, y)
        assert_all_finite(y, input_name="y")
        known = ~_minus_one(y)
        if y.dtype.kind in "if" and set(np.unique(y)) == {-1, 1}:
            known[:] = True
        if not known.any():
            raise ValueError("Every label is -1, so there is no class to learn. MixtureModel needs no labels.")
        check_classification_targets(y[known])
        labels = np.full(len(y), -1)
        self.classes_, labels[known] = np.unique(y[known], return_inverse=True)
        self._fit(X, check_weights(sample_weight, X), labels)
        self.transduction_ = self.classes_[
            labels if known.all() else np.where(known, labels, self._ask(jaxem.predict, X))
        ]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        components = self._ask(jaxem.predict, self._rows(X, reset=False))
        return self.classes_[components]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label, so that cross-validation works on partly labelled data."""
        predicted, y = self.predict(X), column_or_1d(y)
        check_consistent_length(predicted, y)
        known, weights = ~_minus_one(y) | _minus_one(self.classes_).any(), check_weights(sample_weight, y)
        return accuracy_score(y[known], predicted[known], sample_weight=None if weights is None else weights[known])

    def _model(self) -> jaxem.Mixture:
        return jaxem.Mixture(self._family(), len(self.classes_))

    def _start(self, X: Any, rows: Padded, key: jax.Array) -> None:
        return None

    def _algorithm(self, labels: np.ndarray | None) -> jaxem.Algorithm | None:
        algorithm = super()._algorithm(labels)
        nothing_to_search = algorithm is None and labels is not None and labels.min() >= 0
        return jaxem.batch_em() if nothing_to_search else algorithm


def _minus_one(y: np.ndarray) -> np.ndarray:
    """NumPy turns −1 into text, in a list with other text."""
    return y == ("-1" if y.dtype.kind == "U" else -1)
