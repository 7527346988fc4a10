"""Spreading a table's rows over the devices of a mesh."""

import dataclasses
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxem.core.checks import check_type
from jaxem.core.trees import is_traced
from jaxem.data.arrays import on_device
from jaxem.data.layout import padded
from jaxem.data.table import Table

T = TypeVar("T")

AXIS = "rows"


def mesh_of(values: Any) -> Mesh | None:
    """The devices that an array is spread over, if they are several."""
    values = values[0] if isinstance(values, tuple) and values else values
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


def shard(table: Table, mesh: Mesh | None) -> Table:
    """On the devices of `mesh`, or on the default one."""
    if mesh is None:
        return jax.tree.map(on_device, table)
    if table.n_rows % mesh.size:
        table = padded(table, table.n_rows + -table.n_rows % mesh.size)
    filler, first = jax.tree.map(lambda leaf: leaf.repeat(mesh.size, axis=0), (table.filler, table.first))
    table = dataclasses.replace(table, filler=filler, first=first)
    return jax.device_put(table, NamedSharding(mesh, PartitionSpec(AXIS)))


def replicate(tree: T, mesh: Mesh | None) -> T:
    """A copy on each device, as a pass over sharded rows leaves its results."""
    return tree if mesh is None else jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))


def gather(tree: T, mesh: Mesh | None) -> T:
    """On one device, and free to move to others."""
    return tree if mesh is None or is_traced(tree) else jax.device_put(jax.device_get(tree))
