"""What the loop asks of an algorithm."""

import abc
from typing import Any, NamedTuple

from jax import Array
from jax.typing import ArrayLike

from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.core.rules import Rule, Soft


class Minibatch(NamedTuple):
    """Batch `number` of the shuffles that `seed` names. Each pass's worth of batches holds every row once."""

    number: Array
    seed: Array


class Request(NamedTuple):
    """The pass that an algorithm wants next."""

    params: Any
    rule: Rule = Soft()
    key: Array | None = None
    """For a rule that draws."""
    minibatch: Minibatch | None = None
    """For an algorithm with a `batch_size`. Its expectation comes back scaled up to the whole data."""


class Info(NamedTuple):
    """What a step found out."""

    objective: Array
    """The objective as the step's pass saw it, before the update, in nats over all rows."""
    remaining: ArrayLike = 0.0
    """The gain that the algorithm still expects, in the same units. A run does not converge while it exceeds `tol`."""


class Algorithm(abc.ABC):
    """An EM variant: a pytree with `init`, `request` and `update`, whose state has a field `params`."""

    @property
    def batch_size(self) -> int | None:
        """Rows a step, or `None` for all of them."""
        return None

    @property
    def estimates_remaining(self) -> bool:
        """Whether `Info.remaining` is enough to stop on. If not, the objective must also level off."""
        return False

    @property
    def noisy(self) -> bool:
        """Whether steps are random, which calls for a looser default `tol`."""
        return self.batch_size is not None

    @property
    def scoring_rule(self) -> Rule:
        """The rule whose bound is the objective of the finished fit."""
        return Soft()

    @abc.abstractmethod
    def init(self, model: Model, params: Any, key: Array, n_rows: int | None = None) -> Any:
        """The state at the start. Only algorithms that remember each row or block need `n_rows`."""

    def request(self, model: Model, state: Any) -> Request:
        return Request(state.params)

    @abc.abstractmethod
    def update(self, model: Model, state: Any, q: Expectation) -> tuple[Any, Info]:
        """The next state, given the expectation that `request` asked for."""


def count_batches(n_rows: int, batch_size: int | None) -> int:
    """The steps in one pass."""
    return 1 if batch_size is None else -(-n_rows // batch_size)
