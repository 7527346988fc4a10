"""Matrix products at a stated precision. Left to its default, a GPU would round float32 operands to 10 bits."""

import jax.numpy as jnp
from jax import Array, lax

from jaxem.kernels import device


def contract(subscripts: str, *operands: Array) -> Array:
    """An `einsum` over parameters or statistics, in plain floating point."""
    return jnp.einsum(subscripts, *operands, precision=lax.Precision.HIGHEST)


def contract_rows(subscripts: str, a: Array, b: Array) -> Array:
    """An `einsum` over a block of rows. Six bfloat16 products on tensor cores are as accurate as float32."""
    if a.dtype == jnp.float32 and device.has_bfloat16_cores():
        return jnp.einsum(subscripts, a, b, precision=lax.DotAlgorithmPreset.BF16_BF16_F32_X6)
    return contract(subscripts, a, b)
