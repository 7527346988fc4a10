"""Serving the pass that an algorithm asks for."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.algorithm import BatchSize, Focus, Focused, Request, Selection, count_batches
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.core.rules import Rule
from jaxem.data.sampling import minibatch
from jaxem.data.selection import select
from jaxem.data.table import Table
from jaxem.kernels import device
from jaxem.kernels.reductions import any_in_batch


def expect(model: Model, params: Any, table: Table, rule: Rule, key: Array | None = None) -> Expectation:
    return Expectation(*model.expect(params, table, rule, key), table.weight(), params)


def serve(model: Model, request: Request, table: Table, batch_size: BatchSize) -> Any:
    if request.focus is not None:
        return _focused(model, request, request.focus, table)
    if request.minibatch is None:
        return expect(model, request.params, table, request.rule, request.key)
    if batch_size is None:
        raise ValueError("An algorithm that requests a minibatch must have a batch_size.")
    q = expect(model, request.params, minibatch(table, batch_size, request.minibatch), request.rule, request.key)
    return q.times(count_batches(table.n_rows, batch_size))


def _focused(model: Model, request: Request, focus: Focus, table: Table) -> Focused:
    def refresh() -> tuple[Expectation, Selection]:
        selection = trees.select(focus.refresh, select(model, request.params, table, focus.selection), focus.selection)
        return expect(model, request.params, table, request.rule), selection

    def carry_on() -> tuple[Expectation, Selection]:
        shapes = jax.eval_shape(model.implied_statistics, request.params)
        zero = jnp.zeros((), focus.selection.shares.dtype)
        return Expectation(trees.zeros_like(shapes), zero, zero, request.params), focus.selection

    whole, selection = lax.cond(any_in_batch(focus.refresh), refresh, carry_on)
    if selection.components is None:
        part = expect(model, request.params, table.take(selection.rows, selection.shares), request.rule)
        return Focused(part, whole, selection)

    def block(selected: Selection) -> tuple[Any, Array, Array]:
        assert selected.components is not None
        few, params, log_probability = model.restrict(request.params, selected.components)
        q = expect(few, params, table.take(selected.rows, selected.shares), request.rule)
        return q.statistics, q.bound + q.weight * log_probability, q.weight

    statistics, bounds, weights = lax.map(block, selection, batch_size=device.blocks_side_by_side(selection.rows.shape[1]))
    part = Expectation(model.reunite(statistics, selection.components), bounds.sum(), weights.sum(), request.params)
    return Focused(part, whole, selection)
