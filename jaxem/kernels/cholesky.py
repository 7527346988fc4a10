"""Triangular factors of square matrices, batched along a leading axis.

Narrow matrices are worked a column at a time across the batch, which beats a library call for each of them.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.kernels import device
from jaxem.kernels.products import contract
from jaxem.kernels.reductions import escalate


def narrow() -> int:
    """On a CPU this is wide, since LAPACK's threads spin for a while after each call, and slow the next pass."""
    return 128 if device.on_cpu() else 32


def diagonal(matrices: Array) -> Array:
    return jnp.diagonal(matrices, axis1=1, axis2=2)


@jax.custom_jvp
@jax.jit  # A step calls it many times, and so traces it once.
def invert_lower(factors: Array) -> Array:
    if factors.shape[-1] > narrow():
        return _each(_invert_one, factors)
    if not device.on_cpu():
        return _invert_by_doubling(factors)
    identity = jnp.eye(factors.shape[-1], dtype=factors.dtype)
    position = jnp.arange(len(identity))[None, :, None]

    def eliminate(j: Array, inverse: Array) -> Array:
        row = (inverse[:, j] / factors[:, j, j, None])[:, None, :]
        return jnp.where(position == j, row, inverse - factors[:, :, j, None] * row)

    return lax.fori_loop(0, len(identity), eliminate, jnp.broadcast_to(identity, factors.shape))


@invert_lower.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = invert_lower(*primals)
    return inverse, -contract("kij,kjl,klm->kim", inverse, *tangents, inverse)


@jax.custom_jvp
def floored_cholesky(matrices: Array, floor: Array) -> Array:
    """Cholesky factors whose diagonals are at least `floor`, even where rounding has left a matrix indefinite."""
    if matrices.shape[-1] <= narrow():
        return _by_columns(matrices, floor)
    factors = _each(lambda matrix: lax.linalg.cholesky(matrix, symmetrize_input=False), matrices)
    return escalate(~jnp.all(diagonal(factors) >= floor), [lambda: factors, lambda: _by_columns(matrices, floor)])


@floored_cholesky.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return jax.jvp(_by_columns, primals, tangents)


@jax.jit
def _by_columns(matrices: Array, floor: Array) -> Array:
    position = jnp.arange(matrices.shape[-1])

    def eliminate(j: Array, work: Array) -> Array:
        # A negative pivot shows how large the rounding errors are; a smaller one would blow them up.
        pivot = jnp.sqrt(jnp.maximum(jnp.abs(work[:, j, j]), floor[:, j] ** 2))[:, None]
        # Past the rank, what is left is rounding error, which each column would pass on to the next, magnified.
        bound = jnp.sqrt(lax.stop_gradient(jnp.maximum(diagonal(work), 0)))
        below = work[:, :, j] / pivot
        below = jnp.where((work[:, j, j] > 0)[:, None] & (jnp.abs(below) <= 2 * bound + floor), below, 0)
        column = jnp.where(position[None] > j, below, jnp.where(position[None] == j, pivot, 0))
        rest = work - column[:, :, None] * jnp.where(position[None] > j, column, 0)[:, None, :]
        return jnp.where(position[None, None] == j, column[:, :, None], rest)

    # Written out, a GPU's steps need no counter and no copy, and replay as one graph.
    return lax.fori_loop(
        0, len(position), eliminate, matrices, unroll=not device.on_cpu() and len(position) <= narrow()
    )


def _invert_by_doubling(factors: Array) -> Array:
    """Join the inverses of diagonal blocks in pairs: a few launches for each doubling, not for each column."""
    row, column = np.indices((1, *factors.shape[1:]))[1:]
    inverse = jnp.where(row == column, 1 / diagonal(factors)[:, :, None], 0)
    for level in range((factors.shape[-1] - 1).bit_length()):
        between = jnp.where((row > column) & ((row ^ column) >> level == 1), factors, 0)
        inverse -= contract("kij,kjl->kil", inverse, contract("kij,kjl->kil", between, inverse))
    return inverse


def _invert_one(factor: Array) -> Array:
    return lax.linalg.triangular_solve(factor, jnp.eye(len(factor), dtype=factor.dtype), left_side=True, lower=True)


def _each(function: Callable[[Array], Array], matrices: Array) -> Array:
    if not device.on_cpu():
        return jax.vmap(function)(matrices)
    # In jaxlib 0.10 a batched LAPACK call waits on the thread pool that runs it, and two at once can deadlock.
    return lax.map(jax.custom_batching.sequential_vmap(function), matrices)
