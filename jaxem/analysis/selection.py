"""Choosing among models."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxem.analysis.criteria import deviance, n_parameters
from jaxem.analysis.text import model_name, tabulate
from jaxem.core.checks import check_choice, check_type
from jaxem.core.model import Model, check_model
from jaxem.core.rules import Hard
from jaxem.core.status import Status
from jaxem.fitting.fit import fit
from jaxem.fitting.result import Result

CRITERIA = ("aic", "bic", "icl", "held_out")

FEW = 16
"""Models of up to so many components are fitted as the largest of them is. Beyond, each doubling compiles anew."""


class Candidate(NamedTuple):
    model: Model
    result: Result
    n_parameters: int
    score: float
    """The criterion. Lower is better."""


@dataclasses.dataclass(frozen=True)
class Selection:
    """The fits of all candidates. It prints as a table."""

    candidates: list[Candidate]
    criterion: str

    @property
    def best(self) -> Candidate:
        """A collapsed fit has a spurious likelihood, and so loses to any sound one."""
        return min(self.candidates, key=lambda each: (each.result.status >= Status.COLLAPSED, each.score))

    @property
    def model(self) -> Model:
        return self.best.model

    @property
    def params(self) -> Any:
        return self.best.result.params

    def records(self) -> list[dict[str, Any]]:
        """One for each candidate, as `pandas.DataFrame` takes them."""
        return [
            {
                "model": model_name(model),
                "n_components": model.n_components,
                "n_parameters": size,
                "log_likelihood": float(result.log_likelihood),
                self.criterion: score,
                "status": str(result.status),
            }
            for model, result, size, score in self.candidates
        ]

    def __repr__(self) -> str:
        rows = [["model", "components", "parameters", "log-likelihood", self.criterion, "status", ""]]
        for candidate, record in zip(self.candidates, self.records(), strict=True):
            cells = [f"{value:.2f}" if isinstance(value, float) else str(value) for value in record.values()]
            rows.append([*cells, "best" * (candidate is self.best)])
        return tabulate(rows)


def select(
    models: Iterable[Model],
    data: Any,
    key: Array | None = None,
    *,
    criterion: str | None = None,
    held_out: Any = None,
    weights: Any = None,
    **options: Any,
) -> Selection:
    """Fit each of `models`, and rank them. Those that differ only in their number of components share one compilation.

    Args:
        criterion: `"bic"`, the default, `"aic"` or `"icl"`.
        held_out: Data to rank by instead. A model's score is then −2 × its log-likelihood there.
        options: For `fit`.

    Examples:
        >>> models = [jaxem.Mixture(jaxem.Gaussian("diag"), k) for k in (1, 2, 3)]
        >>> jaxem.select(models, example[2]).model.n_components
        2
    """
    check_type("models", models, Iterable, "a list such as [jaxem.Mixture(jaxem.Gaussian(), k) for k in range(1, 9)]")
    models, criterion = list(models), criterion or ("bic" if held_out is None else "held_out")
    check_choice("criterion", criterion, CRITERIA)
    if (criterion == "held_out") != (held_out is not None):
        raise ValueError("Give held_out data, or another criterion, but not both.")
    if not models:
        raise ValueError("models is empty.")
    for model in models:
        check_model(model, "Each of models")
        if model.hard or not model.has_likelihood:
            raise TypeError(f"select compares likelihoods, and this {type(model).__name__} has none.")
    if options.get("checkpoint") is not None or not isinstance(options.get("init"), str | None):
        raise ValueError("select fits several models, which cannot share a checkpoint, or parameters as init.")

    def judge(model: Model) -> Candidate:
        # Labels are checked against the number of components, so with them each model is fitted as it is.
        roomy = model if options.get("labels") is not None else _roomy(model, models)
        result = fit(roomy, data, key, weights=weights, **options)
        padded, result = result.params, result if roomy is model else _trimmed(roomy, result, model.n_components)
        size = n_parameters(model, result.params)
        if criterion == "held_out":
            return Candidate(model, result, size, float(deviance(roomy, padded, held_out, None)[0]))
        misfit, rows = deviance(roomy, padded, data, weights, *[Hard()] * (criterion == "icl"))
        return Candidate(model, result, size, float(misfit + size * (2 if criterion == "aic" else np.log(rows))))

    return Selection([judge(model) for model in models], criterion)


def _roomy(model: Model, models: list[Model]) -> Model:
    """The largest model of the same kind, with only as many active components as `model` has."""
    largest = max((other for other in models if _kind(other) == _kind(model)), key=lambda other: other.n_components)
    alone = sum(_kind(other) == _kind(model) for other in models) == 1
    return model if alone else dataclasses.replace(largest, active=np.int32(model.n_components))


def _kind(model: Model) -> Any:
    try:
        structure = jax.tree.structure(model.resized(1))
    except TypeError:
        return id(model)
    numbers = [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(model)]
    return structure, numbers, ((model.n_components - 1) // FEW).bit_length()


def _trimmed(model: Model, result: Result, n_components: int) -> Result:
    # On the host, since each new shape would compile.
    assert result.restarts is not None
    params, stacked = jax.device_get((result.params, result.restarts.params))
    each = [jax.tree.map(lambda leaf, n=n: leaf[n], stacked) for n in range(len(result.restarts.passes))]
    params, *each = (model.take(one, np.arange(n_components)) for one in (params, *each))
    params, stacked = jax.device_put((params, jax.tree.map(lambda *leaves: np.stack(leaves), *each)))
    return result._replace(params=params, restarts=result.restarts._replace(params=stacked))
