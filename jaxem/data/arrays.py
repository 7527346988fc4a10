"""Arrays as users give them, on the host or on a device."""

import gc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxem.core.numbers import float_type
from jaxem.core.trees import is_traced
from jaxem.kernels import device

ALIGNMENT = 64


def as_numbers(name: str, values: Any) -> Any:
    """A NumPy or JAX array, without a copy where `values` is one already."""
    if isinstance(values, jax.Array) and not is_traced(values) and not values.is_fully_addressable:
        return _own_rows(name, values)
    try:
        array = values if isinstance(values, jax.Array) else np.asarray(values)
        if isinstance(values, np.ma.MaskedArray):
            array = np.ma.filled(values.astype(float), np.nan)
        if array.dtype == object:  # A data frame whose columns differ in type.
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise ValueError(f"{name} must hold real numbers, not values of type {array.dtype}.")
    return array


def as_rows(data: Any, name: str = "data") -> Any:
    """Of shape (rows, columns)."""
    x = as_numbers(name, data)
    if x.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (rows, columns) or (rows,), not {x.shape}.")
    x = x[:, None] if x.ndim == 1 else x
    if 0 in x.shape:
        raise ValueError(f"{name} has no {'rows' if x.shape[0] == 0 else 'columns'}: its shape is {x.shape}.")
    return x


def library(*arrays: Any) -> Any:
    """The module that leaves `arrays` where they are."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def narrowed(array: Any) -> Any:
    """In a type that JAX takes as it is."""
    if isinstance(array, jax.Array):
        return array
    # JAX would narrow 64-bit integers by wrapping them around. Floats that overflow are reported later, by row.
    wide = array.dtype.itemsize > float_type().itemsize
    dtype = float_type() if wide else array.dtype.newbyteorder("=")
    convert = _aligned_copy if dtype != array.dtype and _worth_aligning(array) else np.asarray
    with np.errstate(over="ignore"):
        return convert(array, dtype)


def on_device(array: Any) -> jax.Array:
    """A CPU uses aligned memory where it lies. JAX's own copy of other memory is many times slower than NumPy's."""
    if isinstance(array, jax.Array):
        return array
    if _worth_aligning(array) and (array.ctypes.data % ALIGNMENT or not array.flags.c_contiguous):
        array = _aligned_copy(array, array.dtype)
    return jax.device_put(array)


def _worth_aligning(array: np.ndarray) -> bool:
    return array.nbytes > 2**22 and device.on_cpu()


def _aligned_copy(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    gc.collect(0)  # JAX lets go of the arrays that it has borrowed only when a collection runs.
    buffer = np.empty(array.size * dtype.itemsize + ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, dtype, buffer, -buffer.ctypes.data % ALIGNMENT)
    # A plain copy is three times slower on some CPUs when source and target are aligned differently.
    return np.multiply(array, True, out=copy, casting="unsafe")


def _own_rows(name: str, array: jax.Array) -> jax.Array:
    """This process's part of an array that spans several."""
    shards = [shard for shard in array.addressable_shards if shard.replica_id == 0]
    if not shards or shards[0].data.shape[1:] != array.shape[1:]:
        raise ValueError(f"{name} spans several processes, so it must be sharded by rows alone, and over all of them.")
    shards.sort(key=lambda shard: shard.index[0].start or 0)
    placement = NamedSharding(Mesh(np.array([shard.device for shard in shards]), "rows"), PartitionSpec("rows"))
    shape = sum(len(shard.data) for shard in shards), *array.shape[1:]
    return jax.make_array_from_single_device_arrays(shape, placement, [shard.data for shard in shards])
