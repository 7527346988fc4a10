"""What all the estimators share: scikit-learn's conventions on one side, and jaxem's functions on the other."""

import abc
import math
import numbers
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

import jaxem
from jaxem.core.checks import check_choice
from jaxem.sklearn.padding import Padded, pad, pad_rows

FORGETTING = 0.7
"""In `partial_fit`, a batch's step size is its share of all weight so far, to this power."""


class Estimator(BaseEstimator, abc.ABC):
    """A subclass gives a model and its starts, and keeps the fitted parameters as `params_`."""

    params_: Any
    _algorithms: ClassVar[dict[str, Callable[[], jaxem.Algorithm]]] = {
        "batch": jaxem.batch_em,
        "squarem": jaxem.squarem,
        "stepwise": jaxem.stepwise_em,
        "incremental": jaxem.incremental_em,
        "hard": jaxem.hard_em,
        "sparse": jaxem.sparse_em,
        "lazy": jaxem.lazy_em,
        "monte_carlo": jaxem.monte_carlo_em,
        "annealed": jaxem.annealed_em,
    }

    @abc.abstractmethod
    def _model(self) -> Any: ...

    @abc.abstractmethod
    def _start(self, X: Any, rows: Padded, key: jax.Array) -> Any:
        """The `init` of `jaxem.fit`."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "params_")

    def _algorithm(self, labels: np.ndarray | None) -> jaxem.Algorithm | None:
        if isinstance(self.algorithm, jaxem.Algorithm):
            return self.algorithm
        check_choice("algorithm", self.algorithm, ("auto", *self._algorithms))
        return None if self.algorithm == "auto" else self._algorithms[self.algorithm]()

    def _key(self) -> jax.Array:
        return jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))

    def _rows(self, X: Any, *, reset: bool) -> Any:
        """`X` as an array, with its columns recorded or checked. jaxem checks the values, as the model requires."""
        if not reset:
            check_is_fitted(self)
        if isinstance(X, jax.Array) and X.ndim == 2 and X.size:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        sparse = self.__sklearn_tags__().input_tags.sparse
        return validate_data(self, X, reset=reset, ensure_all_finite=False, accept_sparse=sparse and "csr")

    def _data(self, rows: Any) -> Any:
        """As jaxem takes them. For a regression, the last column is the response."""
        n_responses = self._model().support().n_responses
        return (rows[:, :-n_responses], rows[:, -n_responses:]) if n_responses else rows

    def _precision(self, X: Any, params: Any = None) -> np.dtype:
        """`dtype` if given. Otherwise float32 where the rows and any parameters are that or less, and else float64."""
        if self.dtype is not None:
            if self.dtype not in ("float32", "float64", np.float32, np.float64):
                raise ValueError(f"dtype must be 'float32', 'float64' or None, not {self.dtype!r}.")
            return np.dtype(self.dtype)
        on_device = isinstance(X, jax.Array) and X.dtype.itemsize <= 4
        single = on_device or X.dtype in (np.float16, np.float32)
        return np.result_type(np.float32 if single else np.float64, *map(np.asarray, jax.tree.leaves(params)))

    def _fit(self, X: Any, weights: np.ndarray | None, labels: np.ndarray | None = None) -> jaxem.Result:
        """Set the attributes that all estimators have, and return the result in NumPy arrays."""
        model, limits = self._model(), {}
        if X.shape[0] < model.n_components:
            raise ValueError(f"n_samples={X.shape[0]} is fewer than the {model.n_components} components.")
        if self.n_init != "auto":
            check_scalar(self.n_init, "n_init", numbers.Integral, min_val=1)
        if self.max_iter is not None:
            limits["max_passes"] = check_scalar(self.max_iter, "max_iter", numbers.Integral, min_val=0)
        with computing_in(self._precision(X)):
            rows, key = pad(X, weights, labels), self._key()
            warm = getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()
            init = self.params_ if warm else self._start(X, rows, key)
            drawn = init is None or isinstance(init, str)
            if not (drawn or warm or self.n_init in ("auto", 1)):
                warnings.warn(f"The start is given, so n_init={self.n_init} makes only one.", RuntimeWarning, 3)
            result = jaxem.fit(
                model,
                self._data(rows.x),
                key,
                algorithm=self._algorithm(labels),
                restarts=self.n_init if drawn and self.n_init != "auto" else None,
                init=init,
                weights=rows.weights,
                labels=rows.labels,
                tol=self.tol,
                progress=bool(self.verbose),
                **limits,
            )
        result = to_numpy(result._replace(restarts=None))
        self.params_, self.n_iter_ = result.params, math.ceil(result.passes)
        self.converged_, self.status_ = bool(result.converged), result.status
        self._weight_seen, self._stream = total_weight(X, weights), None
        return result

    def _step(self, X: Any, sample_weight: Any) -> tuple[Any, float, float]:
        """One step of stepwise EM. Return the rows, their log-likelihood before it, and their weight."""
        X = self._rows(X, reset=False)
        weights = check_weights(sample_weight, X)
        log_likelihood = weighted_sum(self._ask(jaxem.log_prob, X), weights)  # It also checks the values.
        model, params, weight = self._model(), self.params_, total_weight(X, weights)
        seen, dtype = self._weight_seen + weight, self._precision(X, params)
        algorithm = jaxem.stepwise_em(None, (weight / seen) ** FORGETTING, average=False)
        with computing_in(dtype):
            rows, state = pad(X, weights, None), self._stream or algorithm.init(model, params, self._key())
            state = jax.tree.map(lambda leaf: leaf.astype(dtype) if leaf.dtype.kind == "f" else leaf, state)
            # Every batch stands for all the weight so far, so that the step size alone decides how much it counts.
            n_rows = rows.x.shape[0] * seen / weight
            state, _ = jaxem.step(model, algorithm, state, self._data(rows.x), weights=rows.weights, n_rows=n_rows)
        self._weight_seen, self._stream = seen, to_numpy(state)
        self.params_, self.n_iter_ = to_numpy(state.params), self.n_iter_ + 1
        self.converged_, self.status_ = False, jaxem.Status.RUNNING
        return X, log_likelihood, weight

    def _ask(self, question: Callable[..., jax.Array], X: Any) -> np.ndarray:
        """The answer of `jaxem.predict`, or of a function like it, for each of the checked rows `X`."""
        params = self.params_
        with computing_in(self._precision(X, params)):
            return np.asarray(question(self._model(), params, self._data(pad_rows(X))))[: X.shape[0]].copy()


def computing_in(dtype: np.dtype) -> Any:
    return jax.enable_x64(bool(dtype == np.float64))


def to_numpy(tree: Any) -> Any:
    return jax.tree.map(np.array, tree)


def check_weights(sample_weight: Any, X: Any) -> np.ndarray | None:
    if sample_weight is None:
        return None
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(X.shape[0], sample_weight)
    weights = check_array(sample_weight, dtype=float, ensure_2d=False, ensure_non_negative=True, input_name="weights")
    if weights.shape != (X.shape[0],):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {X.shape[0]} rows.")
    if not weights.any():
        raise ValueError("All weights in sample_weight are zero.")
    return weights


def total_weight(X: Any, weights: np.ndarray | None) -> float:
    return float(X.shape[0] if weights is None else weights.sum())


def weighted_sum(values: np.ndarray, weights: np.ndarray | None) -> float:
    """In float64. A row of weight 0 adds nothing, even if it is impossible."""
    return float(values.sum(dtype=float) if weights is None else np.where(weights > 0, values, 0) @ weights)
