"""The two launches. In each, a program holds one tile of components, and streams its share of the rows past it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.pallas import mosaic_gpu as plgpu

from jaxem.kernels.fused import chip
from jaxem.kernels.fused.block import Block, Workspace, weigh
from jaxem.kernels.fused.features import CHUNK, Features
from jaxem.kernels.fused.packing import Packed
from jaxem.kernels.fused.share import Share
from jaxem.kernels.fused.tiles import ROWS, Tiles

OPTIONS = plgpu.CompilerParams(
    approx_math=True,
    reduction_scratch_bytes=0,  # No reduction crosses warps.
    # Layouts are as stated. The default searches for them, and fails where a program has a single block.
    lowering_semantics=plgpu.LoweringSemantics.Lane,
)


@dataclass(frozen=True)
class Sweeps:
    """Both take float32 rows, at least `ROWS` of them, with their columns padded to a multiple of 8."""

    features: Features
    n_columns: int
    hard: bool
    tiles: Tiles
    interpret: Any

    def bounds(self, x: Array, packed: Packed) -> Array:
        """(tiles, rows): the logsumexp or maximum of each row's scores within each tile. All blocks must be whole."""
        n_tiles = len(packed.constants)
        share = Share.even(len(x), self.tiles.programs // n_tiles)

        def tile_bounds(x: Any, tile: Packed, space: Workspace, out: Any) -> None:
            def visit(step: Array, rows: Any, nothing: tuple[()]) -> tuple[()]:
                scores = Block(self.features, self.n_columns, tile, space, rows).scores()
                out[lax.axis_index("tile"), share.block(step)] = weigh(scores, chip.full((ROWS,), 1), self.hard)[1]
                return nothing

            share.fold(visit, (), x, 0, share.n_steps, self.tiles.stages)

        (bounds,) = self._launch(tile_bounds, share, [(n_tiles, share.n_steps * share.n_programs, ROWS)], x, packed)
        return bounds.reshape(n_tiles, -1)[:, : len(x)]

    def sums(self, x: Array, packed: Packed, weights: Array | None) -> tuple[Array, Array, Array]:
        """Each tile's counts and sums as a mixture of its own, and their total bound. `weights` is (tiles, rows)."""
        (n_tiles, width), n_chunks = packed.constants.shape, self.features.n_chunks(self.n_columns)
        share = Share.even(len(x), self.tiles.programs // n_tiles)
        n_runs = -(-share.n_steps // self.tiles.run)
        run = -(-share.n_steps // n_runs)

        def tile_sums(x: Any, tile: Packed, space: Workspace, weight_ref: Any, *outs: Any) -> None:
            bound, counts, placed = (out.at[lax.axis_index("program"), lax.axis_index("tile")] for out in outs)
            mine = [bound, counts, *(placed.at[number] for number in range(n_chunks))]

            def visit(step: Array, rows: Any, carry: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
                weights, (bound, *sums) = carry
                upcoming = share.weights(weight_ref, step + 1)  # Asked for early, to hide the load's latency.
                block = Block(self.features, self.n_columns, tile, space, rows, None if weight_ref is None else weights)
                responsibilities, bounds = weigh(block.scores(), weights, self.hard)
                return upcoming, [chip.add(bound, weights * bounds), *map(chip.add, sums, block.sums(responsibilities))]

            def add_run(number: Array, _: None) -> None:
                start = share.weights(weight_ref, number * run), [chip.full(out.shape, 0) for out in mine]
                totals = share.fold(visit, start, x, number * run, run, self.tiles.stages)[1]
                for out, total in zip(mine, totals, strict=True):
                    out[...] = total + chip.load(out, layout=chip.layout(out.shape))

            for out in mine:
                out[...] = chip.full(out.shape, 0)
            lax.fori_loop(0, n_runs, add_run, None)

        shapes = [(share.n_programs, n_tiles, *each) for each in [(ROWS,), (ROWS, width), (n_chunks, CHUNK, width)]]
        bound, counts, placed = self._launch(tile_sums, share, shapes, x, packed, weights)
        return counts.sum((0, 2)), placed.sum(0), bound.sum()

    def _launch(self, body: Callable, share: Share, shapes: list, x: Array, packed: Packed, *others: Any) -> Any:
        """Run `body(x, tile, workspace, *others, *outs)` in every program, once its matrices are in shared memory."""
        inputs, structure = jax.tree.flatten((x, packed, others))
        space = Workspace.plan(self.features, self.n_columns, self.tiles)
        coefficients = [chip.operand(half.shape[1:], self.tiles.components) for half in packed.coefficients]
        pickers = [chip.operand(picker.shape, 16) for picker in packed.pickers]

        def kernel(*refs: Any) -> None:
            x, whole, others = jax.tree.unflatten(structure, refs[: len(inputs)])
            *outs, space, coefficients, pickers, loaded = refs[len(inputs) :]
            number = lax.axis_index("tile")
            sources = [half.at[number] for half in whole.coefficients] + whole.pickers
            for source, target in zip(sources, chip.view(coefficients + pickers), strict=True):
                plgpu.copy_gmem_to_smem(source, target, loaded)
            plgpu.barrier_wait(loaded)
            tile = whole._replace(coefficients=coefficients, constants=whole.constants.at[number], pickers=pickers)
            body(x, tile, space, *others, *outs)

        outs = plgpu.kernel(
            kernel,
            out_type=[jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes],
            scratch_types=[space, coefficients, pickers, plgpu.Barrier(num_arrivals=len(coefficients + pickers))],
            grid=(share.n_programs, len(packed.constants)),
            grid_names=("program", "tile"),
            kernel_name=body.__name__,
            compiler_params=OPTIONS,
            interpret=self.interpret,
        )(*inputs)
        # Under `shard_map`, Pallas takes its results to be the same on all devices.
        varying = {axis for each in inputs for axis in jax.typeof(each).manual_axis_type.varying}
        return lax.pcast(outs, tuple(varying), to="varying")
