"""What a model sees of the data."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

from jax import Array

T = TypeVar("T")


class Block(NamedTuple):
    """Rows that are few enough to score against every component at once. A row may be a whole sequence."""

    x: Array
    """In the working precision: (rows, columns), (rows, steps, columns) or, if sparse, (rows, entries, 2)."""
    weights: Array
    """(rows,). Padding has weight 0, and the values of a real row."""
    numbers: Array
    """(rows,): the number of each row in the whole data."""
    labels: Array | None = None
    """(rows,) or (rows, steps): the component of each, or -1 where it is unknown."""
    lengths: Array | None = None
    """(rows,), for sequences."""
    present: Array | None = None
    """(rows, steps), for sequences: the steps that are neither padding nor wholly missing. The rest copy a real one."""


class Rows(Protocol):
    """Data that is read a block at a time. `width`, the floats that `function` holds per row, sets the block size."""

    @property
    def load(self) -> float:
        """The rows, discounted if they are seldom read: a fast path is worth compiling only for a large load."""

    @property
    def span(self) -> int | None:
        """The steps or entries that each row is padded to, if it has any."""

    @property
    def sparse(self) -> bool:
        """Whether each row is a list of entries: a column and its value."""

    @property
    def gaps(self) -> int | None:
        """The most missing values in any row or step, or `None` where `jit` hides that."""

    def any_gaps(self) -> Array: ...

    def stored(self) -> tuple[Array, Array | None] | None:
        """All the rows in their own type, and their weights. `None` if they have labels, steps or entries."""

    def sum(self, function: Callable[[Block], T], width: int) -> T:
        """Add up what `function` returns for each block."""

    def map(self, function: Callable[[Block], T], width: int) -> T:
        """Join what `function` returns for each row."""


class Survey(NamedTuple):
    """The range of the observed values in each column, over all rows of positive weight."""

    low: Array
    high: Array
