"""Refusing options and parameters by name. Values that are being traced pass unchecked."""

import dataclasses
import numbers
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np

from jaxem.core.numbers import float_type
from jaxem.core.trees import is_traced

T = TypeVar("T")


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


def check_leaf(node: Any, name: str, holds: Callable[[Any], Any], requirement: str) -> None:
    """Check a field of numbers in a pytree that is being built, and store a list as one array."""
    value = getattr(node, name)
    # JAX also rebuilds pytrees, around tracers and placeholders.
    if isinstance(value, numbers.Real | str | list | tuple | np.ndarray) and not is_traced(value):
        values = np.asarray(value)
        if values.dtype.kind not in "iuf" or not np.all(np.isfinite(values) & holds(values)):
            raise ValueError(f"{name} must be {requirement}, not {value!r}.")
        object.__setattr__(node, name, values.astype(float) if values.ndim else float(values))


def check_prior(node: Any, kind: type) -> None:
    prior = node.prior
    if not isinstance(prior, kind) and (dataclasses.is_dataclass(prior) or isinstance(prior, numbers.Real | str)):
        raise TypeError(f"The prior of {type(node).__name__} must be a jaxem.{kind.__name__}, not {prior!r}.")


def check_type(name: str, value: Any, kind: Any, example: str) -> None:
    if not isinstance(value, kind):
        found = f"the class or function {value.__name__} itself" if hasattr(value, "__name__") else type(value).__name__
        raise TypeError(f"{name} must be {example}, not {found}.")


def check_arrays(params: Any, kind: Any) -> Any:
    """Refuse parameters that are not the named tuple `kind`. Return them as arrays in the working precision."""
    check_type("The parameters", params, kind, f"{kind.__name__}({', '.join(kind._fields)})")
    return kind(*(jnp.asarray(field, float_type()) for field in params))


def check_shapes(params: T, meaning: str, *shapes: tuple[int, ...]) -> T:
    """Refuse a named tuple whose fields do not have these shapes."""
    for name, shape in zip(params._fields, shapes, strict=True):  # type: ignore[attr-defined]
        check_shape(name, getattr(params, name), shape, meaning)
    return params


def check_by_column(params: Any, kind: Any, n_components: int, n_columns: int | None) -> Any:
    """`check_arrays`, for fields that all have the shape (components, columns)."""
    params = check_arrays(params, kind)
    shape = n_components, check_columns(params[0], 2, n_columns)
    return check_shapes(params, f"{shape[0]} components in {shape[1]} columns", *[shape] * len(params))


def check_columns(values: Any, ndim: int, n_columns: int | None) -> int:
    """The columns that parameters of shape (components, columns, ...) are for, which must be the data's."""
    fitted = values.shape[1] if values.ndim == ndim else n_columns or 1
    if n_columns not in (None, fitted):
        hint = " A 1-D array is one column: a single row is row[None]." * (n_columns == 1)
        raise ValueError(f"The data has {n_columns} columns, but the parameters are for {fitted}.{hint}")
    return fitted


def check_shape(name: str, value: Any, shape: tuple[int, ...], meaning: str) -> None:
    if np.shape(value) != shape:
        raise ValueError(f"{name} has shape {np.shape(value)}, but {meaning} need {shape}.")
