"""Between the caller's layout of coefficients and sums, and the kernel's."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.kernels.fused.features import CHUNK, Features, Picked
from jaxem.kernels.fused.tiles import round_up


class Packed(NamedTuple):
    """What a program needs besides the rows. In a kernel these are references, to one tile."""

    coefficients: Any
    """Two bfloat16 halves, each (tiles, places, components)."""
    constants: Any
    """(tiles, components). They stay in float32, and so may be huge."""
    center: Any
    pickers: Any
    """For each operand of `Picked` features, a 0/1 matrix (columns, places)."""
    offsets: Any
    """For `Picked` features, (operands, places)."""


def halves(values: Array) -> tuple[Array, Array]:
    """The high and low bfloat16 halves, in float32. XLA would remove a cast there and back."""
    high = lax.reduce_precision(values, 8, 7)
    return high, lax.reduce_precision(values - high, 8, 7)


def pack(center: Array, coefficients: Array, features: Features, width: int) -> Packed:
    """Cut the components into tiles of `width`, and fill the last with components that no row can join."""
    n_columns, n_components = len(center), len(coefficients)
    places, n_chunks = features.places(n_columns), features.n_chunks(n_columns)
    spare = -n_components % width
    source = np.full(n_chunks * CHUNK, 1 + len(places))
    source[places] = 1 + np.arange(len(places))
    placed = jnp.pad(coefficients, [(0, spare), (0, 1)])[:, source]
    tiled = placed.reshape(-1, width, len(source)).mT
    # A tile whose constants were all −inf would have no softmax.
    constants = jnp.maximum(coefficients[:, 0], jnp.finfo(jnp.float32).min / 4)
    return Packed(
        [half.astype(jnp.bfloat16) for half in halves(tiled)],
        jnp.pad(constants, (0, spare), constant_values=-jnp.inf).reshape(-1, width),
        jnp.pad(center, (0, -n_columns % 8)),
        *(_pickers(features, n_columns) if isinstance(features, Picked) else ([], None)),
    )


def unpack(counts: Array, sums: Array, features: Features, n_columns: int) -> Array:
    """From (tiles, components) and (tiles, chunks, `CHUNK`, components), to (all components, features)."""
    placed = sums.transpose(0, 3, 1, 2).reshape(counts.size, -1)
    return jnp.concatenate([counts.reshape(-1, 1), placed[:, features.places(n_columns)]], axis=1)


def _pickers(features: Picked, n_columns: int) -> tuple[list[Array], Array]:
    columns, offsets = features.operands(n_columns)
    padding = [(0, 0), (0, -columns.shape[1] % CHUNK)]
    every = np.arange(round_up(n_columns, 16))[:, None]
    pickers = [jnp.asarray(each == every, jnp.bfloat16) for each in np.pad(columns, padding, constant_values=-1)]
    return pickers, jnp.asarray(np.pad(offsets, padding), jnp.float32)
