"""What a model sees of the data."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

from jax import Array

T = TypeVar("T")


class Block(NamedTuple):
    """Rows that are few enough to score against every component at once."""

    x: Array
    """(rows, columns), in the working precision."""
    weights: Array
    """(rows,). Padding has weight 0, and the values of a real row."""
    numbers: Array
    """(rows,): the number of each row in the whole data."""
    labels: Array | None = None
    """(rows,): the component of each row, or -1 where it is unknown."""


class Rows(Protocol):
    """Data that is read a block at a time. `width`, the floats that `function` holds per row, sets the block size."""

    @property
    def load(self) -> float:
        """The rows, discounted if they are seldom read: a fast path is worth compiling only for a large load."""

    def sum(self, function: Callable[[Block], T], width: int) -> T:
        """Add up what `function` returns for each block."""

    def map(self, function: Callable[[Block], T], width: int) -> T:
        """Join what `function` returns for each row."""


class Survey(NamedTuple):
    """The range of the observed values in each column, over all rows of positive weight."""

    low: Array
    high: Array
