"""The entry point, which feeds the kernel any rows and any number of components."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import trees
from jaxem.kernels.fused.features import Features
from jaxem.kernels.fused.packing import Packed, halves, pack, unpack
from jaxem.kernels.fused.tiles import ROWS, Tiles, default_tiles, fits, round_up

if TYPE_CHECKING:
    from jaxem.kernels.fused.sweeps import Sweeps

ROUNDING = 2.0**-16
"""The kernel's counterpart of float32's ε = 2⁻²³: the largest relative gap between the operands that it can hold.

A term of a score or a sum is off by at most twice this, or three times for `Products`, and typically by a fifth of it.
"""


@functools.partial(jax.jit, static_argnames=("features", "hard", "tiles", "interpret"))
def fused_sums(
    x: Array,
    weights: Array | None,
    center: Array | None,
    coefficients: Array,
    features: Features,
    *,
    hard: bool = False,
    tiles: Tiles | None = None,
    interpret: Any = None,
) -> tuple[Array, Array]:
    """The E step of a mixture whose log joints are `features(x − center) @ coefficients.T`.

    It works under `vmap` and `shard_map`, on Hopper cards alone, and has no derivative. Models call `fused_or`.

    Args:
        x: (rows, columns), of any real type. Float32 with a multiple of 8 columns is the fastest.
        weights: (rows,), or None for ones. A row of weight 0 may hold anything, and adds nothing.
        center: (columns,) or (1, columns), or None for zeros.
        coefficients: (components, features), in float32. The first column may be hugely negative, or −inf.
        features: What to build from each centered row.
        hard: Whether each row goes wholly to its best component, or to the first of several.
        tiles: By default, `default_tiles`.
        interpret: `InterpretGPUParams`, to run without a card.

    Returns:
        The weighted sums of responsibility × feature, of shape (components, features), and the weighted sum of the
        rows' logsumexp, or of their maximum if `hard`.
    """
    (n_rows, n_columns), n_components = x.shape, len(coefficients)
    _check(x, weights, coefficients, features)
    tiles = tiles or default_tiles(n_columns, n_components, features)
    if tiles is None or not fits(n_columns, n_components, features, tiles):
        raise ValueError(f"{features} of {n_columns} columns does not fit on the chip.")
    if n_rows == 0:
        return jnp.zeros_like(coefficients), jnp.zeros((), jnp.float32)

    from jaxem.kernels.fused.sweeps import Sweeps  # Pallas is slow to import, and differs in older versions of jax.

    center = jnp.zeros(n_columns) if center is None else center.reshape(n_columns)
    weights = None if weights is None else weights.astype(jnp.float32)
    packed = pack(center.astype(jnp.float32), coefficients, features, tiles.components)
    sweeps = Sweeps(features, n_columns, hard, tiles, interpret)
    if n_components <= tiles.components and x.dtype == jnp.float32 and n_columns % 8 == 0 and n_rows >= ROWS:
        counts, placed, bound = sweeps.sums(x, packed, None if weights is None else weights[None])
    else:
        counts, placed, bound = _by_segments(sweeps, x, packed, weights)
    sums = unpack(counts, placed, features, n_columns)[:n_components]
    # Rounding a coefficient errs the same way on every row. The sums are the bound's gradient, and so can mend that.
    slopes = coefficients[:, 1:]
    return sums, bound + jnp.sum((slopes - jnp.add(*halves(slopes))) * sums[:, 1:])


def _by_segments(sweeps: "Sweeps", x: Array, packed: Packed, weights: Array | None) -> tuple[Array, ...]:
    """Cast and pad the rows a segment at a time, so that no temporary array grows with their number."""
    (n_rows, n_columns), n_tiles = x.shape, len(packed.constants)
    most = max(ROWS, sweeps.tiles.segment // max(n_tiles, round_up(n_columns, 8)))
    n_segments = -(-n_rows // most)
    size = -(-n_rows // n_segments)

    def segment(number: Array) -> tuple[Array, ...]:
        # The last segment starts early enough to be whole, and gives no weight to the rows that it repeats.
        start = jnp.minimum(number * size, n_rows - size)
        given = jnp.float32(1) if weights is None else lax.dynamic_slice_in_dim(weights, start, size)
        fresh = jnp.pad(jnp.where(jnp.arange(size) >= number * size - start, given, 0), (0, -size % ROWS))
        rows = lax.dynamic_slice_in_dim(x, start, size).astype(jnp.float32)
        rows = jnp.pad(rows, [(0, -size % ROWS), (0, -n_columns % 8)])
        return sweeps.sums(rows, packed, fresh[None]) if n_tiles == 1 else _two_sweeps(sweeps, rows, packed, fresh)

    if n_segments == 1:
        return segment(jnp.asarray(0))
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(segment, jnp.asarray(0)))  # These vary by shard, as the sums do.
    return lax.fori_loop(0, n_segments, lambda n, sums: trees.add_compensated(sums, segment(n)), (zero, zero))[0]


def _two_sweeps(sweeps: "Sweeps", x: Array, packed: Packed, weights: Array) -> tuple[Array, ...]:
    """p(component | row) = p(tile | row) p(component | tile, row). The first factor weights the second sweep."""
    within = jnp.where(weights[None] == 0, 0, sweeps.bounds(x, packed))
    if sweeps.hard:
        shares, bounds = jax.nn.one_hot(within.argmax(0), len(within), axis=0, dtype=within.dtype), within.max(0)
    else:
        shares, bounds = jax.nn.softmax(within, 0), jax.nn.logsumexp(within, 0)
    counts, placed, _ = sweeps.sums(x, packed, shares * weights[None])
    return counts, placed, jnp.sum(weights * bounds)


def _check(x: Array, weights: Array | None, coefficients: Array, features: Features) -> None:
    """The kernel checks no bounds, so a wrong shape would read past the end of an array."""
    if weights is not None and weights.shape != x.shape[:1]:
        raise ValueError(f"There are {len(x)} rows, but the weights have shape {weights.shape}.")
    if coefficients.shape[1:] != (count := features.count(x.shape[1]),):
        raise ValueError(f"There are {count} features, but the coefficients have shape {coefficients.shape}.")
    if coefficients.dtype != jnp.float32:
        raise TypeError(f"The kernel computes in float32, but the coefficients are {coefficients.dtype}.")
