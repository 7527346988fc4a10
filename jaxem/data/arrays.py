"""Arrays as users give them, on the host or on a device."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxem.core.numbers import float_type


def as_numbers(name: str, values: Any) -> Any:
    """A NumPy or JAX array, without a copy where `values` is one already."""
    try:
        array = values if isinstance(values, jax.Array) else np.asarray(values)
        if isinstance(values, np.ma.MaskedArray):
            array = np.ma.filled(values.astype(float), np.nan)
        if array.dtype == object:  # A data frame whose columns differ in type.
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise ValueError(f"{name} must hold real numbers, not values of type {array.dtype}.")
    return array


def as_rows(data: Any, name: str = "data") -> Any:
    """Of shape (rows, columns)."""
    x = as_numbers(name, data)
    if x.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (rows, columns) or (rows,), not {x.shape}.")
    x = x[:, None] if x.ndim == 1 else x
    if 0 in x.shape:
        raise ValueError(f"{name} has no {'rows' if x.shape[0] == 0 else 'columns'}: its shape is {x.shape}.")
    return x


def library(*arrays: Any) -> Any:
    """The module that leaves `arrays` where they are."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def narrowed(array: Any) -> Any:
    """In a type that JAX takes as it is."""
    if isinstance(array, jax.Array):
        return array
    # JAX would narrow 64-bit integers by wrapping them around. Floats that overflow are reported later, by row.
    wide = array.dtype.itemsize > float_type().itemsize
    with np.errstate(over="ignore"):
        return np.asarray(array, float_type() if wide else array.dtype.newbyteorder("="))
