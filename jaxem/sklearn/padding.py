"""Rounding the number of rows up to one of a few sizes, since JAX compiles a program for each shape."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxem.data.arrays import library

MOST_VALUES = 2**24
"""Larger data is used as it is: a padded copy would cost more than the compilation that it might save."""
MOST_ROWS_IN_A_FIT = 2**18
"""Weights slow a fit of a million narrow rows by a fifth. Unpadded, equal folds still have at most two sizes."""


class Padded(NamedTuple):
    x: Any
    weights: np.ndarray | None
    labels: np.ndarray | None


def padded_size(n_rows: int) -> int:
    """A power of two while rows are cheap, and then ever closer to `n_rows`: within 1/32 of it on large data."""
    power = max(256, 1 << (n_rows - 1).bit_length())
    step = power // (1 if power <= 2**12 else 8 if power <= 2**16 else 64)
    return -(-n_rows // step) * step


def pad_rows(x: Any) -> Any:
    """`x`, then copies of its last row, which are valid whenever it is. A JAX array stays on its device."""
    if hasattr(x, "tocsr") or x.size > MOST_VALUES or (isinstance(x, jax.Array) and len(x.devices()) > 1):
        return x
    return library(x).pad(x, ((0, padded_size(len(x)) - len(x)), (0, 0)), mode="edge")


def pad(x: Any, weights: np.ndarray | None, labels: np.ndarray | None) -> Padded:
    """The arguments of a fit, in which the added rows have weight 0."""
    rows = pad_rows(x) if x.shape[0] <= MOST_ROWS_IN_A_FIT else x
    if rows is x:
        return Padded(x, weights, labels)
    extra = (0, len(rows) - len(x))
    weights = np.pad(np.ones(len(x)) if weights is None else weights, extra)
    return Padded(rows, weights, None if labels is None else np.pad(labels, extra, constant_values=-1))
