"""Memories that update part of q and freeze the rest (Neal and Hinton, 1998), which keeps the ELBO a bound."""

import abc
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxem.algorithms.memories import Memory
from jaxem.core import trees
from jaxem.core.algorithm import Focus, Focused, Info, Request, Selection
from jaxem.core.checks import check_count, check_number
from jaxem.core.expectation import Expectation, restate, zero_expectation
from jaxem.core.model import Model
from jaxem.core.numbers import float_type
from jaxem.core.trees import pytree, static


class FrozenState(NamedTuple):
    frozen: Expectation
    """The expectation of all that the selection leaves out, as of the last refresh."""
    selection: Selection
    refresh: Array
    due: Array
    """The step of the next refresh."""


class Freezing(Memory):
    refresh_every: Any

    @abc.abstractmethod
    def blank(self, model: Model, n_rows: int) -> Selection:
        """A selection of the right shapes."""

    @property
    def visited(self) -> float:
        """The share of the rows in the part that is not frozen."""
        return 1.0

    def init(self, model: Model, params: Any, n_rows: int | None) -> FrozenState:
        zero = zero_expectation(model, params)
        return FrozenState(zero, self.blank(model, self._needs(n_rows)), jnp.asarray(True), jnp.int32(0))

    def narrow(self, request: Request, state: FrozenState, step: Array, seed: Array) -> Request:
        return request._replace(focus=Focus(state.selection, state.refresh))

    def absorb(self, model: Model, state: FrozenState, q: Focused, step: Array) -> tuple[Expectation, Any, Info]:
        frozen = trees.select(state.refresh, q.whole.plus(q.part.times(-1)), state.frozen)
        total = trees.select(state.refresh, q.whole, q.part.plus(restate(model, frozen, q.part.params)))
        # Early steps move the parameters most, so the first selections are kept for the shortest time.
        due = jnp.where(state.refresh, step + jnp.minimum(self.refresh_every, 8 * step + 8), state.due).astype(
            jnp.int32
        )
        info = Info(total.bound, provisional=~state.refresh, visited=jnp.where(state.refresh, 1, self.visited))
        return total, FrozenState(frozen, q.selection, step + 1 >= due, due), info

    def confirm(self, state: FrozenState) -> FrozenState:
        return state._replace(refresh=jnp.asarray(True))


@pytree
class Sparse(Freezing):
    """Updates each row's responsibilities among `active` components. Rows with the same best component share a list."""

    active: int = static(default=16)
    refresh_every: Any = 64

    def __post_init__(self) -> None:
        check_count("active", self.active)

    def blank(self, model: Model, n_rows: int) -> Selection:
        active = min(self.active, model.n_components)
        # A block holds the rows of a few components, and leaves most of its list to their neighbours.
        size = min(n_rows, 4096, 32 * math.ceil(n_rows * active / (8 * 32 * model.n_components)))
        shape = -(-n_rows // size), size
        return Selection(
            jnp.zeros(shape, jnp.int32), jnp.zeros(shape, float_type()), jnp.zeros((shape[0], active), jnp.int32)
        )


@pytree
class Lazy(Freezing):
    """Updates the responsibilities of the share `active` of the rows, the least certain ones."""

    active: float = static(default=0.125)
    refresh_every: Any = 32

    def __post_init__(self) -> None:
        check_number("active", self.active, lambda share: 0 < share <= 1, "a share of the rows, above 0 and at most 1")

    def blank(self, model: Model, n_rows: int) -> Selection:
        size = math.ceil(self.active * n_rows)
        return Selection(jnp.zeros(size, jnp.int32), jnp.zeros(size, float_type()), None)

    @property
    def visited(self) -> float:
        return self.active
