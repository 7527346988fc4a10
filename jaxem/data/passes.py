"""Serving the pass that an algorithm asks for."""

from typing import Any

from jaxem.core.algorithm import BatchSize, Request, count_batches
from jaxem.core.model import Model
from jaxem.data.focus import Gathered, focused_pass
from jaxem.data.sampling import minibatch
from jaxem.data.table import Table


def serve(
    model: Model, request: Request, table: Table, batch_size: BatchSize, gathered: Gathered | None
) -> tuple[Any, Gathered | None]:
    """The answer to `request`, and what to hand to the next call. The first call takes `nothing_gathered`."""
    if gathered is not None:
        return focused_pass(model, request, table, gathered)
    if request.minibatch is None:
        return table.expect(model, request.params, request.rule, request.key), None
    if batch_size is None:
        raise ValueError("An algorithm that requests a minibatch must have a batch_size.")
    q = minibatch(table, batch_size, request.minibatch).expect(model, request.params, request.rule, request.key)
    return q.times(count_batches(table.n_rows, batch_size)), None
