"""What the loop asks of an algorithm."""

import abc
import math
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxem.core.checks import check_type
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.core.rules import Rule, Soft
from jaxem.core.trees import named_leaves

BatchSize = int | Literal["auto"] | None
"""Rows a step, or `None` for all of them."""


class Minibatch(NamedTuple):
    """Batch `number` of the shuffles that `seed` names. Both are integers.

    Each pass's worth of batches holds every row once, and the same two numbers always give the same rows.
    """

    number: Any
    seed: Any


class Focus(NamedTuple):
    """A pass over part of the rows or of the components. It is answered by a `Focused`."""

    selection: "Selection"
    refresh: Array
    """Whether to pass over everything as well, and select anew."""


class Selection(NamedTuple):
    """The part of q that a focused pass updates."""

    rows: Array
    """(rows,), or (blocks, rows) with `components`."""
    shares: Array
    """In the shape of `rows`: how much of each row's responsibility is in play. Padding has none."""
    components: Array | None
    """(blocks, active components), or `None` for all."""


class Focused(NamedTuple):
    """The answer to a request with a focus."""

    part: Expectation
    whole: Expectation
    """Meaningful only if the request was for a refresh."""
    selection: Selection


class Request(NamedTuple):
    """The pass that an algorithm wants next.

    Attributes:
        params: Where the E step is taken.
        rule: How it weighs the components.
        key: For a rule that draws.
        minibatch: For an algorithm with a `batch_size`. Its expectation comes back scaled up to the whole data.
        focus: For the `Sparse` and `Lazy` memories.
    """

    params: Any
    rule: Rule = Soft()
    key: Array | None = None
    minibatch: Minibatch | None = None
    focus: Focus | None = None


class Info(NamedTuple):
    """What a step found out.

    Attributes:
        objective: The objective as the step's pass saw it, before the update, in nats over all rows.
        remaining: The gain that the algorithm still expects. A run does not converge while it exceeds `tol`.
        provisional: Whether the step skipped part of the work. A run that seems done after one is asked to `confirm`.
        visited: The share of the requested rows that the step read. A minibatch is counted as such, and leaves it at 1.
    """

    objective: Array
    remaining: ArrayLike = 0.0
    provisional: Any = False
    visited: ArrayLike = 1.0


class Algorithm(abc.ABC):
    """An EM variant: a pytree with `init`, `request` and `update`, whose state has a field `params`."""

    batch_size: BatchSize = None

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
    def update(self, model: Model, state: Any, q: Any) -> tuple[Any, Info]:
        """The next state, given the expectation that `request` asked for."""

    def confirm(self, state: Any) -> Any:
        """A state whose next step is not provisional."""
        return state


def checked_request(model: Model, algorithm: Algorithm, state: Any) -> Request:
    """Passes are counted by `batch_size`, so a request must agree with it."""
    request, name = algorithm.request(model, state), type(algorithm).__name__
    if (request.minibatch is None) != (algorithm.batch_size is None):
        raise ValueError(f"{name} must either have a batch_size and request a Minibatch in every step, or do neither.")
    if not all(jnp.issubdtype(jnp.result_type(each), jnp.integer) for each in request.minibatch or ()):
        raise TypeError("A Minibatch takes two integers. From a key, jax.random.bits(key) gives a seed.")
    return request


def check_algorithm(algorithm: Any, name: str = "algorithm") -> None:
    check_type(name, algorithm, Algorithm, "an algorithm such as jaxem.batch_em()")
    if any(path == ("batch_size",) for path, _ in named_leaves(algorithm)):
        raise TypeError("batch_size sets a shape, so declare it as batch_size: int = jaxem.static(default=...).")


def rows_per_batch(n_rows: int, batch_size: BatchSize) -> int:
    """With `"auto"`, the power of 2 nearest to 16 √rows: steps get both cheaper and more numerous as the data grows."""
    return 2 ** round(4 + math.log2(n_rows) / 2) if batch_size == "auto" else batch_size or n_rows


def count_batches(n_rows: int, batch_size: BatchSize) -> int:
    """The steps in one pass."""
    return -(-n_rows // rows_per_batch(n_rows, batch_size))
