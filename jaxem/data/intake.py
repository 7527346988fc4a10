"""From what users pass to a `Table`, refusing whatever has the wrong type or shape."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxem.core.checks import check_shape
from jaxem.core.numbers import float_type, largest_value
from jaxem.core.trees import is_traced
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


def as_table(data: Any, weights: Any = None, labels: Any = None, n_components: int = 0) -> Table:
    x = as_rows(data)
    if len(x) > MAX_ROWS:
        raise ValueError(f"data has {len(x):,} rows, but an array may have at most {MAX_ROWS:,}.")
    table = Table(_on_device(x))
    if weights is not None:
        weights, filler = _weights_and_filler(table.x, _as_weights(_per_row("weights", weights, len(x))))
        table = dataclasses.replace(table, weights=weights, filler=filler)
    if labels is not None:
        table = dataclasses.replace(table, labels=_as_labels(_per_row("labels", labels, len(x)), n_components))
    return table


def _per_row(name: str, values: Any, n_rows: int) -> Any:
    values = _as_numbers(name, values)
    check_shape(name, values, (n_rows,), f"{n_rows} rows")
    return values


def _as_weights(weights: Any) -> jax.Array:
    if not is_traced(weights):
        given = np.asarray(weights, float)
        bad = ~(np.isfinite(given) & (given >= 0))
        if bad.any():
            raise ValueError(f"weights must be finite and not negative, but row {bad.argmax()} has {given[bad][0]}.")
        if given.any() and not 1 / largest_value() <= given.max() <= largest_value():
            raise ValueError(f"The largest weight, {given.max():g}, is too extreme for {float_type()}; rescale them.")
    return _on_device(weights)


def _as_labels(labels: Any, n_components: int) -> jax.Array:
    if is_traced(labels):
        return labels.astype(jnp.int32)
    given = np.asarray(labels)
    bad = ~np.isin(given, np.arange(-1, n_components))
    if bad.any():
        raise ValueError(
            f"labels must be components from 0 to {n_components - 1}, or -1 where unknown, but row {bad.argmax()} has "
            f"{given[bad][0]}."
        )
    return jax.device_put(given.astype(np.int32))


@jax.jit
def _weights_and_filler(x: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    weights = weights.astype(float_type())
    return weights, x[jnp.argmax(weights)]


def _as_numbers(name: str, values: Any) -> Any:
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


def _on_device(array: Any) -> jax.Array:
    if isinstance(array, jax.Array):
        return array
    # JAX would narrow 64-bit integers by wrapping them around. Floats that overflow are reported later, by row.
    wide = array.dtype.itemsize > float_type().itemsize
    with np.errstate(over="ignore"):
        return jax.device_put(np.asarray(array, float_type() if wide else array.dtype.newbyteorder("=")))
