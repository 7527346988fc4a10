"""Serving the pass that an algorithm asks for."""

from typing import Any

from jaxem.core.algorithm import BatchSize, Minibatch, Request, count_batches
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.data.dataset import Dataset
from jaxem.data.focus import Gathered, focused_pass
from jaxem.data.sampling import minibatch
from jaxem.data.table import Table


def serve(
    model: Model, request: Request, data: Dataset, batch_size: BatchSize, gathered: Gathered | None
) -> tuple[Any, Gathered | None]:
    """The answer to `request`, and what to hand to the next call. The first call takes `nothing_gathered`."""
    if gathered is not None:
        return focused_pass(model, request, data.tables[0], gathered)
    params, rule, key, which = request[:4]
    if which is None:
        return data.expect(model, params, rule, key), None

    def share(table: Table, which: Minibatch, *asked: Any) -> Any:
        return minibatch(table, data.n_rows, batch_size, which).expect(*asked)[:3]

    return Expectation.of(data.total(share, which, model, params, rule, key), params).times(
        count_batches(data.n_rows, batch_size)
    ), None
