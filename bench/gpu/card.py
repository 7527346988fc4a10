"""What the device is, and what it can do at best. Call these in a worker, so that the card's memory is given back."""

from typing import Any, NamedTuple

from bench import report
from bench.gpu.timing import seconds_per_iteration


class Card(NamedTuple):
    present: bool
    runs_kernel: bool


def identify() -> Card:
    import jax

    from jaxem.kernels import fused

    return Card(jax.default_backend() == "gpu", fused.runs_here())


def rates(side: int) -> str:
    """Of copying four matrices of this side, and of multiplying two."""
    import jax
    import jax.numpy as jnp

    from jaxem.kernels.products import contract, contract_rows

    def rate(work: float, function: Any, *operands: Any) -> str:
        def iterate(n: int) -> None:
            for _ in range(n):
                result = function(*operands)
            result.block_until_ready()

        return report.figure(work / seconds_per_iteration(iterate))

    matrix = jax.random.normal(jax.random.key(0), (side, side))
    large, half, teraflops = jnp.tile(matrix, (4, 1)), matrix.astype(jnp.bfloat16), 2 * side**3 / 1e12
    cells = {
        "copy, GB/s read and written": rate(2 * large.nbytes / 1e9, jax.jit(jnp.negative), large),
        "copy from the host, GB/s": rate(matrix.nbytes / 1e9, jax.device_put, jax.device_get(matrix)),
        "bfloat16, TFLOP/s": rate(teraflops, jax.jit(jnp.dot), half, half),
    }
    for name, product in (("float32 as jaxem's XLA path", contract_rows), ("plain float32", contract)):
        cells[name] = rate(teraflops, jax.jit(product, static_argnums=0), "ij,jk->ik", matrix, matrix)
    return report.table(list(cells), [list(cells.values())])
