"""All the rows of one pass: a few tables, on one device or sharded over a mesh."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, PartitionSpec

from jaxem.core import trees
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.core.rules import Rule
from jaxem.core.trees import pytree, static
from jaxem.data import sharding
from jaxem.data.input import Input
from jaxem.data.layout import lay_out
from jaxem.data.table import Table

T = TypeVar("T")


@pytree
class Dataset:
    tables: tuple[Table, ...]
    mesh: Mesh | None = static(default=None)
    """If there is one, it has one axis, along which the rows of every table are sharded."""

    @property
    def n_rows(self) -> int:
        return sum(table.n_rows for table in self.tables)

    @property
    def n_columns(self) -> int:
        return self.tables[0].n_columns

    @property
    def size(self) -> int:
        """The rows or, for sequences, their steps. Both count padding."""
        return sum(table.size for table in self.tables)

    @property
    def labeled(self) -> bool:
        return self.tables[0].labels is not None

    def work(self, model: Model) -> float:
        """The cost of a pass, in the units of `row_cost`."""
        return sum(table.work(model) for table in self.tables)

    def weight(self) -> Array:
        return functools.reduce(jnp.add, [table.weight() for table in self.tables])

    def changed(self, **fields: Any) -> "Dataset":
        return Dataset(tuple(dataclasses.replace(table, **fields) for table in self.tables), self.mesh)

    def expect(self, model: Model, params: Any, rule: Rule, key: Array | None = None) -> Expectation:
        return Expectation.of(
            self.total(lambda table, *asked: table.expect(*asked)[:3], model, params, rule, key), params
        )

    def total(self, function: Callable[..., T], *shared: Any) -> T:
        """Add up `function(table, *shared)` over the tables, or their shards. It must not close over arrays."""

        def add_up(tables: tuple[Table, ...], shared: Any) -> T:
            return functools.reduce(trees.add, [function(table, *shared) for table in tables])

        def exchange(tables: tuple[Table, ...], shared: Any) -> T:
            flat, rebuild = ravel_pytree(add_up(tables, shared))
            return rebuild(lax.psum(flat, sharding.AXIS))

        return add_up(self.tables, shared) if self.mesh is None else self._on_shards(exchange, shared, PartitionSpec())

    def each(self, function: Callable[..., T], *shared: Any) -> tuple[T, ...]:
        """As `total`, but with an answer for each table. Those for its shards are joined along their leading axis."""

        def answers(tables: tuple[Table, ...], shared: Any) -> tuple[T, ...]:
            return tuple(function(table, *shared) for table in tables)

        if self.mesh is None:
            return answers(self.tables, shared)
        return self._on_shards(answers, shared, PartitionSpec(sharding.AXIS))

    def _on_shards(self, function: Callable[[tuple[Table, ...], Any], T], shared: Any, result: PartitionSpec) -> T:
        def numbered(table: Table) -> Table:
            first = np.zeros(1, np.int32) if table.first is None else table.first
            offset = lax.axis_index(sharding.AXIS) * table.n_rows if table.numbers is None else 0
            return dataclasses.replace(table, first=jnp.asarray(first) + offset)

        return jax.shard_map(
            lambda tables, shared: function(tuple(map(numbered, tables)), shared),
            mesh=self.mesh,
            in_specs=(PartitionSpec(sharding.AXIS), PartitionSpec()),
            out_specs=result,
            check_vma=False,
        )(self.tables, shared)


def place(model: Model, given: Input, mesh: Mesh | None = None, steady: bool = False) -> Dataset:
    """The data on the device, or on those of `mesh`. Data that is sharded already stays where it is."""
    own = sharding.mesh_of(given.values)
    tables, mesh = lay_out(model, given, own is None, steady), sharding.along_rows(mesh or own)
    if steady:  # Row numbers only seed draws, so they may wrap around.
        first = np.array([given.first_row % 2**32]).astype(np.int32)
        tables = tuple(dataclasses.replace(table, first=first) for table in tables)
    return Dataset(tuple(sharding.shard(table, mesh) for table in tables), mesh)
