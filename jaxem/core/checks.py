"""Refusing options and parameters by name. Values that are being traced pass unchecked."""

import numbers
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from jaxem.core.trees import is_traced


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    if is_traced(value):
        raise TypeError(f"{name} sets a shape, so it must be static under jit; bind it with functools.partial.")
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {name} {value!r}; choose from {', '.join(map(repr, choices))}.")


def check_number(name: str, value: Any, holds: Callable[[Any], Any], requirement: str) -> None:
    if is_traced(value):
        return
    if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "iuf" or not holds(np.asarray(value)):
        raise ValueError(f"{name} must be {requirement}, not {value!r}.")


def check_type(name: str, value: Any, kind: Any, example: str) -> None:
    if not isinstance(value, kind):
        found = f"the class or function {value.__name__} itself" if hasattr(value, "__name__") else type(value).__name__
        raise TypeError(f"{name} must be {example}, not {found}.")


def check_columns(values: Any, ndim: int, n_columns: int | None) -> int:
    """The columns that parameters of shape (components, columns, ...) are for, which must be the data's."""
    fitted = values.shape[1] if values.ndim == ndim else n_columns or 1
    if n_columns not in (None, fitted):
        raise ValueError(f"The data has {n_columns} columns, but the parameters are for {fitted}.")
    return fitted


def check_shape(name: str, value: Any, shape: tuple[int, ...], meaning: str) -> None:
    if np.shape(value) != shape:
        raise ValueError(f"{name} has shape {np.shape(value)}, but {meaning} need {shape}.")
