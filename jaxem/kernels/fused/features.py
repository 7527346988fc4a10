"""The features of a row that the kernel can build, each also computed in plain `jax.numpy`."""

import abc
from dataclasses import dataclass
from typing import ClassVar, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

CHUNK = 64
"""The kernel builds this many features at a time: the height of a tensor-core product."""


class Source(Protocol):
    """A block of centered rows on the chip."""

    @property
    def n_columns(self) -> int: ...

    def columns(self, start: int, width: int) -> Array:
        """(rows, width), with zeros past the last column."""

    def with_column(self, values: Array, number: int, column: Array) -> Array:
        """`values`, with one column replaced."""

    def picked(self, chunk: int) -> list[Array]:
        """For `Picked` features, each operand of a chunk."""


class Features(abc.ABC):
    """A map from rows to features, of which the first is 1. Instances are hashable, to serve as static arguments.

    The kernel never builds that 1, and lays out the others as suits it.
    """

    @abc.abstractmethod
    def __call__(self, y: Array) -> Array:
        """From (rows, columns) to (rows, features)."""

    @abc.abstractmethod
    def places(self, n_columns: int) -> np.ndarray:
        """Where the kernel holds each feature after the first."""

    @abc.abstractmethod
    def chunk(self, source: Source, number: int) -> Array:
        """The `CHUNK` places from `number * CHUNK`. Those that hold no feature may have any finite value."""

    def count(self, n_columns: int) -> int:
        return 1 + len(self.places(n_columns))

    def n_chunks(self, n_columns: int) -> int:
        return int(self.places(n_columns).max()) // CHUNK + 1


@dataclass(frozen=True)
class Linear(Features):
    """(1, y)."""

    def __call__(self, y: Array) -> Array:
        return _after_one(y)

    def places(self, n_columns: int) -> np.ndarray:
        return np.arange(n_columns)

    def chunk(self, source: Source, number: int) -> Array:
        return source.columns(number * CHUNK, CHUNK)


@dataclass(frozen=True)
class SquaredNorm(Features):
    """(1, y, ‖y‖²)."""

    def __call__(self, y: Array) -> Array:
        return _after_one(y, jnp.square(y).sum(1, keepdims=True))

    def places(self, n_columns: int) -> np.ndarray:
        return np.arange(n_columns + 1)

    def chunk(self, source: Source, number: int) -> Array:
        y = source.columns(number * CHUNK, CHUNK)
        if number < source.n_columns // CHUNK:
            return y
        norm = sum(jnp.square(source.columns(each * CHUNK, CHUNK)).sum(1) for each in range(number + 1))
        return source.with_column(y, source.n_columns % CHUNK, jnp.asarray(norm))


@dataclass(frozen=True)
class Squares(Features):
    """(1, y, y²)."""

    def __call__(self, y: Array) -> Array:
        return _after_one(y, jnp.square(y))

    def places(self, n_columns: int) -> np.ndarray:
        number, place = np.divmod(np.arange(n_columns), CHUNK // 2)
        return np.r_[number * CHUNK + place, number * CHUNK + place + CHUNK // 2]

    def chunk(self, source: Source, number: int) -> Array:
        y = source.columns(number * CHUNK // 2, CHUNK // 2)
        return jnp.concatenate([y, jnp.square(y)], axis=1)


class Picked(Features):
    """Features that each combine a few columns of their own.

    A thread cannot index the columns that other threads hold, so the kernel picks them by a product with a 0/1 matrix.
    """

    n_halves: ClassVar[int] = 2
    """The bfloat16 parts in which a column is picked, each of 8 bits."""

    def prepare(self, y: Array) -> Array:
        """What the kernel picks from. A NaN here would spread through the product to every feature of its row."""
        return y

    @abc.abstractmethod
    def operands(self, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
        """Columns and offsets, both (operands, features − 1). An operand is their sum, and column −1 is all 0."""

    @abc.abstractmethod
    def combine(self, operands: list[Array]) -> Array: ...

    def __call__(self, y: Array) -> Array:
        # With rows along the last axis, a CPU gathers whole vectors.
        padded = jnp.concatenate([y.T, jnp.zeros_like(y[:, :1].T)])
        pairs = zip(*self.operands(y.shape[1]), strict=True)
        values = self.combine([padded[columns] + offsets[:, None].astype(y.dtype) for columns, offsets in pairs])
        return jnp.concatenate([jnp.ones_like(padded[:1]), values]).T

    def places(self, n_columns: int) -> np.ndarray:
        return np.arange(self.operands(n_columns)[0].shape[1])

    def chunk(self, source: Source, number: int) -> Array:
        return self.combine(source.picked(number))


@dataclass(frozen=True)
class Products(Picked):
    """The upper triangle of (1, y) ⊗ (1, y), in the order of `numpy.triu_indices`."""

    def operands(self, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
        columns = np.stack(np.triu_indices(n_columns + 1))[:, 1:] - 1
        return columns, columns < 0

    def combine(self, operands: list[Array]) -> Array:
        return operands[0] * operands[1]


@dataclass(frozen=True)
class Levels(Picked):
    """1, then for each column an indicator of each level from `first` and below its size. Values are whole, or NaN."""

    sizes: tuple[int, ...]
    first: int = 0

    n_halves = 1

    def prepare(self, y: Array) -> Array:
        return jnp.where(y >= 0, y, -1)

    def operands(self, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
        if n_columns != len(self.sizes):
            raise ValueError(f"The levels are for {len(self.sizes)} columns, but there are {n_columns}.")
        levels = np.arange(max(self.sizes))
        column, level = np.nonzero((levels >= self.first) & (levels < np.array(self.sizes)[:, None]))
        return column[None], -level[None]

    def combine(self, operands: list[Array]) -> Array:
        (gap,) = operands
        return jnp.where(gap == 0, jnp.ones_like(gap), jnp.zeros_like(gap))


def _after_one(*parts: Array) -> Array:
    return jnp.concatenate([jnp.ones_like(parts[0][:, :1]), *parts], axis=1)
