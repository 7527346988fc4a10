"""Spreading a table's rows over the devices of a mesh."""

import dataclasses
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxem.core.checks import check_type
from jaxem.core.numbers import float_type
from jaxem.core.trees import is_traced
from jaxem.data.arrays import library
from jaxem.data.table import Table

T = TypeVar("T")

AXIS = "rows"


def mesh_of(values: Any) -> Mesh | None:
    """The devices that an array is spread over, if they are several."""
    if not isinstance(values, jax.Array) or is_traced(values) or len(values.sharding.device_set) == 1:
        return None
    shards = sorted(values.global_shards, key=lambda shard: shard.index[0].start or 0)
    mesh = getattr(values.sharding, "mesh", None)
    return mesh if isinstance(mesh, Mesh) else Mesh(np.array([shard.device for shard in shards]), AXIS)


def along_rows(mesh: Mesh | None) -> Mesh | None:
    """This process's devices in `mesh`, along one axis."""
    if mesh is None:
        return None
    check_type("mesh", mesh, Mesh, "a mesh such as jax.make_mesh((jax.device_count(),), ('rows',))")
    return Mesh(np.array(mesh.local_devices), AXIS)


def shard(table: Table, mesh: Mesh) -> Table:
    """Rows of weight 0, which copy the last one, make the shards equal."""
    n_rows, extra = table.n_rows, -table.n_rows % mesh.size
    size, placement = (n_rows + extra) // mesh.size, NamedSharding(mesh, PartitionSpec(AXIS))

    def spread(leaf: Any) -> jax.Array:
        short = size * mesh.size - len(leaf)
        if isinstance(leaf, jax.Array):
            leaf = library(leaf).concatenate([leaf, leaf[-1:].repeat(short, axis=0)]) if short else leaf
            return (
                jax.lax.with_sharding_constraint(leaf, placement)
                if is_traced(leaf)
                else jax.device_put(leaf, placement)
            )

        def piece(index: Any) -> np.ndarray:  # The host never holds a padded copy of the whole.
            start = index[0].start or 0
            whole = start + size <= len(leaf)
            return leaf[start : start + size] if whole else leaf.take(range(start, start + size), 0, mode="clip")

        return jax.make_array_from_callback((size * mesh.size, *leaf.shape[1:]), placement, piece)

    if extra:
        weights = np.ones(n_rows, float_type()) if table.weights is None else table.weights
        table = dataclasses.replace(table, weights=library(weights).pad(weights, (0, extra)))
    filler = None if table.filler is None else jax.device_put(table.filler.repeat(mesh.size, axis=0), placement)
    return dataclasses.replace(jax.tree.map(spread, dataclasses.replace(table, filler=None)), filler=filler)


def replicate(tree: T, mesh: Mesh | None) -> T:
    """A copy on each device, as a pass over sharded rows leaves its results."""
    return tree if mesh is None else jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))


def gather(tree: T, mesh: Mesh | None) -> T:
    """On one device, and free to move to others."""
    return tree if mesh is None or is_traced(tree) else jax.device_put(jax.device_get(tree))
