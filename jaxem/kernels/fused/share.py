"""The blocks of rows that fall to one program, and their way into shared memory."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jaxem.kernels.fused import chip
from jaxem.kernels.fused.tiles import ROWS

T = TypeVar("T")


class Share(NamedTuple):
    """At each step, the programs of a tile take consecutive blocks. Steps past the end repeat the last block."""

    n_rows: int
    n_programs: int
    n_steps: int

    @classmethod
    def even(cls, n_rows: int, most_programs: int) -> "Share":
        n_steps = -(-n_rows // (ROWS * max(1, most_programs)))
        return cls(n_rows, -(-n_rows // (ROWS * n_steps)), n_steps)

    def block(self, step: Array) -> Array:
        return step * self.n_programs + lax.axis_index("program")

    def start(self, step: Array) -> Array:
        """A block that would pass the end starts early enough to be whole."""
        return jnp.minimum(self.block(step) * ROWS, self.n_rows - ROWS)

    def weights(self, ref: Any, step: Array) -> Array:
        """A block's weights, from `ref` of shape (tiles, rows) if there is one, and 0 for the rows that it repeats."""
        start = self.start(step)
        if ref is None:
            weights = chip.full((ROWS,), 1)
        else:
            weights = chip.load(ref.at[lax.axis_index("tile"), pl.ds(start, ROWS)], layout=chip.PER_ROW)
        row = plgpu.broadcasted_iota(jnp.int32, (ROWS,), 0, layout=chip.PER_ROW)
        return jnp.where(row >= self.block(step) * ROWS - start, weights, 0)

    def fold(self, visit: Callable[[Array, Any, T], T], carry: T, x: Any, first: Any, count: int, stages: int) -> T:
        """`carry = visit(step, rows, carry)` for `count` steps from `first`, while later blocks load."""
        # Untiled, the copy can start at any row.
        spec = plgpu.BlockSpec((pl.Element(ROWS), x.shape[1]), lambda index: (self.start(first + index), 0))
        return plgpu.emit_pipeline(
            lambda indices, rows, carry: visit(first + indices[0], rows, carry),
            grid=(count,),
            in_specs=[spec],
            max_concurrent_steps=stages,
            init_carry=carry,
        )(x)
