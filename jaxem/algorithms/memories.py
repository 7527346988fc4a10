"""How statistics are kept from one step to the next."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.algorithms.schedules import PowerDecay
from jaxem.core import trees
from jaxem.core.algorithm import BatchSize, Info, Minibatch, Request, count_batches
from jaxem.core.checks import check_count
from jaxem.core.expectation import Expectation, restate, zero_expectation
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats
from jaxem.core.trees import pytree, static
from jaxem.kernels.reductions import update_if


class Memory(abc.ABC):
    batch_size: BatchSize = None

    def __post_init__(self) -> None:
        if self.batch_size not in (None, "auto"):
            check_count("batch_size", self.batch_size)

    @property
    def noisy(self) -> bool:
        return self.batch_size is not None

    def init(self, model: Model, params: Any, n_rows: int | None) -> Any:
        return None

    def narrow(self, request: Request, state: Any, step: Array, seed: Array) -> Request:
        """Say which part of a whole pass this step needs."""
        return request._replace(minibatch=Minibatch(step, seed)) if self.batch_size else request

    @abc.abstractmethod
    def absorb(self, model: Model, state: Any, q: Any, step: Array) -> tuple[Expectation, Any, Info]:
        """The expectation for the M step, the next state, and the bound that this step saw."""

    def ready(self, step: Array, state: Any) -> Array | bool:
        """Whether that expectation is fit for an M step."""
        return True

    def confirm(self, state: Any) -> Any:
        return state

    def _needs(self, n_rows: int | None) -> int:
        if n_rows is None:
            raise ValueError(f"The {type(self).__name__} memory needs the size of the data: pass n_rows to init.")
        return n_rows


@pytree
class Batch(Memory):
    """Keeps nothing: each M step sees the latest pass alone, over all rows or over `batch_size` of them."""

    batch_size: BatchSize = static(default=None)

    def absorb(self, model: Model, state: None, q: Expectation, step: Array) -> tuple[Expectation, None, Info]:
        return q, None, Info(q.bound)


@pytree
class Stepwise(Memory):
    """Keeps a running average, in which the latest minibatch has the share `step_size(step)`."""

    batch_size: BatchSize = static(default="auto")
    step_size: Any = PowerDecay()

    @property
    def noisy(self) -> bool:
        return True

    def init(self, model: Model, params: Any, n_rows: int | None) -> Expectation:
        # Starting from the statistics that the parameters imply, a component survives minibatches that miss it.
        return Expectation(model.implied_statistics(params), as_floats(0), as_floats(1), params)

    def absorb(self, model: Model, state: Expectation, q: Expectation, step: Array) -> tuple[Expectation, Any, Info]:
        kept = trees.scale((model.restate(state, q.params), state.weight), jnp.where(step == 0, q.weight, 1))
        statistics, weight = trees.blend(kept, (q.statistics, q.weight), as_floats(self.step_size(step)))
        average = q._replace(statistics=statistics, weight=weight)
        return average, average, Info(q.bound)


class IncrementalState(NamedTuple):
    revisited: Expectation
    """The sum over the blocks that this pass has been to."""
    table: Expectation
    """Stacked. For those blocks, their own expectations. For each later one, its sum with all after it. Then a zero."""


@pytree
class Incremental(Memory):
    """Keeps the latest expectation of each of the fixed blocks of `batch_size` rows.

    The total is the blocks revisited in this pass plus those still to come. Nothing is subtracted, so nothing drifts.
    """

    batch_size: BatchSize = static(default="auto")

    @property
    def noisy(self) -> bool:
        return False

    def init(self, model: Model, params: Any, n_rows: int | None) -> IncrementalState:
        zero = zero_expectation(model, params)
        length = count_batches(self._needs(n_rows), self.batch_size) + 1
        return IncrementalState(zero, jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (length, *leaf.shape)), zero))

    def narrow(self, request: Request, state: IncrementalState, step: Array, seed: Array) -> Request:
        return super().narrow(request, state, step % _n_blocks(state), seed)

    def absorb(
        self, model: Model, state: IncrementalState, q: Expectation, step: Array
    ) -> tuple[Expectation, Any, Info]:
        n_blocks = _n_blocks(state)
        block, own = step % n_blocks, q.times(1 / n_blocks)
        revisited = own.plus(restate(model, state.revisited, q.params).times(block > 0))
        table = trees.put(state.table, block, own)
        total = revisited.plus(restate(model, trees.take(table, block + 1), q.params))

        def sum_from_the_end(table: Expectation) -> Expectation:
            alike = jax.vmap(lambda entry: restate(model, entry, q.params))(table)
            sums = jax.tree.map(lambda leaf: lax.cumsum(leaf, reverse=True), alike)._replace(params=alike.params)
            return trees.select(block == n_blocks - 1, sums, table)

        table = update_if(block == n_blocks - 1, sum_from_the_end, table)
        # Until the table is full there is no total, but the blocks' own bounds average to the likelihood of the start.
        info = Info(jnp.where(step < n_blocks, q.bound, total.bound))
        return trees.select(self.ready(step, state), total, q), IncrementalState(revisited, table), info

    def ready(self, step: Array, state: IncrementalState) -> Array:
        return step >= _n_blocks(state) - 1


def _n_blocks(state: IncrementalState) -> int:
    return len(state.table.weight) - 1
