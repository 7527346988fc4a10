"""How statistics are kept from one step to the next."""

import abc
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxem.core import trees
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats
from jaxem.core.trees import pytree, static


class Memory(abc.ABC):
    batch_size: int | None = None

    @property
    def noisy(self) -> bool:
        return self.batch_size is not None

    def init(self, model: Model, params: Any, n_rows: int | None) -> Any:
        return None

    @abc.abstractmethod
    def absorb(self, model: Model, state: Any, q: Expectation, step: Array) -> tuple[Expectation, Any]:
        """The expectation for the M step, and the next state."""


@pytree
class Batch(Memory):
    """Keeps nothing: each M step sees the latest pass alone, over all rows or a minibatch."""

    batch_size: int | None = static(default=None)

    def absorb(self, model: Model, state: None, q: Expectation, step: Array) -> tuple[Expectation, None]:
        return q, None


@pytree
class Stepwise(Memory):
    """Keeps a running average, in which the latest minibatch has the share `step_size(step)`."""

    batch_size: int | None = static()
    step_size: Callable[[Array], Any]

    @property
    def noisy(self) -> bool:
        return True

    def init(self, model: Model, params: Any, n_rows: int | None) -> Expectation:
        # Starting from the statistics that the parameters imply, a component survives minibatches that miss it.
        return Expectation(model.implied_statistics(params), as_floats(0), as_floats(1), params)

    def absorb(self, model: Model, state: Expectation, q: Expectation, step: Array) -> tuple[Expectation, Expectation]:
        kept = trees.scale((model.restate(state, q.params), state.weight), jnp.where(step == 0, q.weight, 1))
        statistics, weight = trees.blend(kept, (q.statistics, q.weight), as_floats(self.step_size(step)))
        average = q._replace(statistics=statistics, weight=weight)
        return average, average
