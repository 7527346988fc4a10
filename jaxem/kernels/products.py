"""Matrix products at a stated precision. Left to its default, a GPU would round float32 operands to 10 bits."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.kernels import device

T = TypeVar("T")


def contract(subscripts: str, *operands: Array) -> Array:
    """An `einsum` over parameters or statistics, in plain floating point."""
    return jnp.einsum(subscripts, *operands, precision=lax.Precision.HIGHEST)


def contract_rows(subscripts: str, a: Array, b: Array) -> Array:
    """An `einsum` over a block of rows. Six bfloat16 products on tensor cores are as accurate as float32."""
    # In a program for several devices, XLA forgets the algorithm and falls back on its default (seen with jax 0.11.2).
    if a.dtype == jnp.float32 and device.has_bfloat16_cores() and not _on_several_devices(a, b):
        return jnp.einsum(subscripts, a, b, precision=lax.DotAlgorithmPreset.BF16_BF16_F32_X6)
    return contract(subscripts, a, b)


def _on_several_devices(*operands: Array) -> bool:
    meshes = jax.sharding.get_abstract_mesh(), *(jax.typeof(each).sharding.mesh for each in operands)
    return any(mesh.size > 1 for mesh in meshes)


def sum_by_group(terms: T, groups: Array, n_groups: int) -> T:
    """For each array in `terms`, the sum of its rows in each group."""
    if device.on_cpu() or n_groups > 256:
        return jax.tree.map(lambda each: jax.ops.segment_sum(each, groups, n_groups, mode="clip"), terms)
    # A GPU scatters by atomic additions, which queue up on few targets and land in a different order every time.
    members = jax.nn.one_hot(groups, n_groups, dtype=float, axis=0)

    def add_up(each: Array) -> Array:
        return (members * each[None]).sum(1) if each.ndim == 1 else contract_rows("kn,nd->kd", members, each)

    return jax.tree.map(add_up, terms)
