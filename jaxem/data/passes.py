"""Serving the pass that an algorithm asks for."""

from typing import Any

from jax import Array

from jaxem.core.algorithm import Request, count_batches
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.core.rules import Rule
from jaxem.data.sampling import minibatch
from jaxem.data.table import Table


def expect(model: Model, params: Any, table: Table, rule: Rule, key: Array | None = None) -> Expectation:
    return Expectation(*model.expect(params, table, rule, key), table.weight(), params)


def serve(model: Model, request: Request, table: Table, batch_size: int | None) -> Expectation:
    if request.minibatch is None:
        return expect(model, request.params, table, request.rule, request.key)
    if batch_size is None:
        raise ValueError("An algorithm that requests a minibatch must have a batch_size.")
    batch = minibatch(table, batch_size, request.minibatch)
    return expect(model, request.params, batch, request.rule, request.key).times(count_batches(table.n_rows, batch_size))
