"""Passes over the part of the rows, or of the components, that an algorithm has selected."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.algorithm import Focused, Request, Selection
from jaxem.core.expectation import Expectation, zero_expectation
from jaxem.core.model import Model
from jaxem.core.rows import Block
from jaxem.data.dataset import Dataset
from jaxem.data.sampling import join
from jaxem.data.selection import select
from jaxem.data.table import Table
from jaxem.kernels import device
from jaxem.kernels.reductions import any_in_batch, update_if

ONE_TABLE = (
    "sparse_em and lazy_em reorder the rows, so they need a dense array on one device: no sequences, sparse matrix, "
    "mesh or Stream."
)


class Gathered(NamedTuple):
    """A copy of the selected rows, in order. Fetching scattered rows costs more than the pass over them."""

    block: Block
    current: Array


def focusable(request: Request, data: Dataset) -> Dataset:
    """`data` in the one table that a request with a focus needs."""
    if request.focus is None:
        return data
    if data.mesh is not None or data.tables[0].span is not None:
        raise ValueError(ONE_TABLE)
    return Dataset((join(data.tables),))


def nothing_gathered(request: Request, data: Dataset) -> Gathered | None:
    if request.focus is None:
        return None
    rows = jax.eval_shape(_gather, data.tables[0], request.focus.selection)
    return Gathered(trees.zeros_like(rows), jnp.asarray(False))


def focused_pass(model: Model, request: Request, table: Table, gathered: Gathered) -> tuple[Focused, Gathered]:
    params, rule, focus = request.params, request.rule, request.focus
    assert focus is not None

    renewed = lax.cond(
        any_in_batch(focus.refresh),
        lambda: select(model, params, table, focus.selection),
        lambda: (focus.selection, jnp.asarray(False)),
    )
    selection, complete = trees.select(focus.refresh, renewed, (focus.selection, jnp.asarray(False)))
    whole = lax.cond(
        any_in_batch(focus.refresh & ~complete),
        lambda: table.expect(model, params, rule),
        lambda: zero_expectation(model, params),
    )
    rows = update_if(focus.refresh | ~gathered.current, lambda _: _gather(table, selection), gathered.block)

    def expect(model: Model, params: Any, rows: Block) -> Expectation:
        return Table(rows.x, rows.weights, rows.labels, rows.numbers, gaps=table.gaps).expect(model, params, rule)

    def among(block: tuple[Block, Array]) -> tuple[Any, Array, Array]:
        few, their_params, log_probability = model.restrict(params, block[1])
        q = expect(few, their_params, block[0])
        return q.statistics, q.bound + q.weight * log_probability, q.weight

    if selection.components is None:
        part = expect(model, params, rows)
    else:
        side_by_side = device.blocks_side_by_side(selection.rows.shape[1])
        statistics, bounds, weights = lax.map(among, (rows, selection.components), batch_size=side_by_side)
        part = Expectation(model.reunite(statistics, selection.components), bounds.sum(), weights.sum(), params)
    return Focused(part, trees.select(complete, part, whole), selection), Gathered(rows, jnp.asarray(True))


def _gather(table: Table, selection: Selection) -> Block:
    block = table.take(selection.rows.ravel(), selection.shares.ravel()).block()
    return jax.tree.map(lambda leaf: leaf.reshape(*selection.rows.shape, *leaf.shape[1:]), block)
