"""From what users pass to a `Table`, refusing whatever has the wrong type or shape."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxem.core.checks import check_shape
from jaxem.core.numbers import float_type
from jaxem.data.table import Table

MAX_ROWS = 2**31 - 2**20
"""Row numbers, and those of the padding after them, are 32-bit integers."""


def as_rows(data: Any) -> Any:
    """A NumPy or JAX array of shape (rows, columns), without a copy where `data` is one already."""
    x = _as_numbers("data", data)
    if x.ndim not in (1, 2):
        raise ValueError(f"data must have shape (rows, columns) or (rows,), not {x.shape}.")
    x = x[:, None] if x.ndim == 1 else x
    if 0 in x.shape:
        raise ValueError(f"data has no {'rows' if x.shape[0] == 0 else 'columns'}: its shape is {x.shape}.")
    return x


def as_table(data: Any, weights: Any = None) -> Table:
    x = as_rows(data)
    if len(x) > MAX_ROWS:
        raise ValueError(f"data has {len(x):,} rows, but an array may have at most {MAX_ROWS:,}.")
    x = _on_device(x)
    if weights is None:
        return Table(x)
    weights = _as_numbers("weights", weights)
    check_shape("weights", weights, x.shape[:1], f"{len(x)} rows")
    return _weighted(x, _on_device(weights))


@jax.jit
def _weighted(x: jax.Array, weights: jax.Array) -> Table:
    weights = weights.astype(float_type())
    return Table(x, weights, filler=x[jnp.argmax(weights)])


def _as_numbers(name: str, values: Any) -> Any:
    try:
        array = values if isinstance(values, jax.Array) else np.asarray(values)
        if isinstance(values, np.ma.MaskedArray):
            array = values.astype(float).filled(np.nan)
        if array.dtype == object:  # A data frame whose columns differ in type.
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise ValueError(f"{name} must hold real numbers, not values of type {array.dtype}.")
    return array


def _on_device(array: Any) -> jax.Array:
    if isinstance(array, jax.Array):
        return array
    # JAX would narrow 64-bit integers by wrapping them around. Floats that overflow are reported later, by row.
    wide = array.dtype.itemsize > float_type().itemsize
    with np.errstate(over="ignore"):
        return jax.device_put(np.asarray(array, float_type() if wide else array.dtype.newbyteorder("=")))
