"""Arrays in a warpgroup's registers and shared memory, and near-float32 products of them on tensor cores."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

MATRIX = plgpu.Layout.WGMMA
PER_ROW = MATRIX.reduce(1)
PER_COLUMN = MATRIX.reduce(0)


def layout(shape: tuple[int, ...]) -> Any:
    """Of a matrix, or of a vector with an entry per row."""
    return MATRIX if len(shape) == 2 else PER_ROW


# Unless told otherwise, it refuses any memory that is not tiled.
load: Callable[..., Array] = functools.partial(plgpu.load, optimized=False)


def full(shape: tuple[int, ...], value: float) -> Array:
    return plgpu.layout_cast(jnp.full(shape, value, jnp.float32), layout(shape))


def along_rows(values: Array, like: Array) -> Array:
    """Repeat each row's entry of `values` along that row."""
    return plgpu.layout_cast(lax.broadcast_in_dim(values, like.shape, [0]), MATRIX)


def down_columns(ref: Any, like: Array) -> Array:
    """Repeat each column's entry of `ref` down that column."""
    return plgpu.layout_cast(lax.broadcast_in_dim(load(ref, layout=PER_COLUMN), like.shape, [1]), MATRIX)


def column_numbers(like: Array) -> Array:
    return plgpu.broadcasted_iota(jnp.int32, like.shape, 1, layout=MATRIX)


def add(total: Array, term: Array) -> Array:
    """Add outside the tensor cores, which truncate and so would bias a long sum, and at once, to free the registers."""
    return lax.optimization_barrier(total + term)


def operand(shape: tuple[int, ...], group: int) -> Any:
    """Shared memory for a matrix that tensor cores read, `group` entries of a row at a time. Use it through `view`."""
    transforms = plgpu.TilingTransform((8, group)), plgpu.SwizzleTransform(2 * group)
    return plgpu.SMEM((1, *shape), jnp.bfloat16, transforms=transforms)


def view(operands: list[Any], *index: Any) -> list[Any]:
    """A part of each operand, at an address that the compiler cannot see through.

    It would otherwise compute the descriptors of all products ahead of the loop over rows, and spill them.
    """
    zero = lax.optimization_barrier(jnp.int32(0))
    return [each.at[zero, *index] for each in operands]


def stage(halves: list[Any], values: Array) -> None:
    """Hand `values` to the tensor cores, as bfloat16 operands of which each keeps the next 8 bits."""
    rest = plgpu.layout_cast(values, MATRIX)
    for ref in halves:
        # With the barrier, values are converted in pairs, by a much faster instruction.
        ref[0] = half = lax.optimization_barrier(rest.astype(jnp.bfloat16))
        rest -= half.astype(jnp.float32)
    plgpu.commit_smem()


def as_staged(values: Array) -> Array:
    """`values`, rounded to what two halves hold."""
    high = lax.optimization_barrier(values.astype(jnp.bfloat16)).astype(jnp.float32)
    return high + lax.optimization_barrier((values - high).astype(jnp.bfloat16)).astype(jnp.float32)


def cross(left: list[Any], right: list[Any]) -> list[tuple[Any, Any]]:
    """The three products of high and low halves that matter, with the small ones first."""
    return [(left[1], right[0]), (left[0], right[1]), (left[0], right[0])]


def product(shape: tuple[int, int], groups: Iterable[list[tuple[Any, Any]]]) -> Array:
    """The sum of the matrix products of all pairs.

    Each group is finished before the next is asked for, which may therefore overwrite its operands.
    """

    def accumulate(total: Any) -> Array:
        for pairs in groups:
            for left, right in pairs:
                plgpu.wgmma(total, left, right)
            plgpu.wgmma_wait(0)
        return total[...]

    return pl.run_scoped(accumulate, plgpu.ACC(shape, jnp.float32))
