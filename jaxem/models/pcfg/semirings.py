"""Two arithmetics for the inside recursion: a fast one for sums, and an exact one for any E rule."""

import abc
import dataclasses
import functools
import zlib
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core import hashing
from jaxem.core.numbers import float_type
from jaxem.core.rules import Rule
from jaxem.kernels.products import contract_rows

IMPOSSIBLE = -(2.0**100)


class Semiring(abc.ABC):
    """The first axis of every result runs over sentences."""

    zero: float

    @property
    def leak(self) -> float:
        """The logarithm of a number above all that underflow can take from a sum."""
        return -np.inf

    def at(self, width: Array) -> Self:
        """For the choices among spans of this width."""
        return self

    @abc.abstractmethod
    def from_log(self, logs: Array) -> Array: ...

    @abc.abstractmethod
    def log(self, values: Array) -> Array: ...

    @abc.abstractmethod
    def times(self, a: Array, b: Array) -> Array: ...

    @abc.abstractmethod
    def add(self, *terms: Array) -> Array: ...

    @abc.abstractmethod
    def contract(self, subscripts: str, a: Array, b: Array) -> Array:
        """An `einsum`."""

    @abc.abstractmethod
    def uses(self, values: Array, gradient: Array) -> Array:
        """How often each of `values` is expected in a parse, from the gradient of the log-likelihood."""


class Probabilities(Semiring):
    """Sums are matrix products."""

    zero = 0.0

    @property
    def leak(self) -> float:
        return 0.8 * float(np.log(np.finfo(float_type()).tiny))

    def from_log(self, logs: Array) -> Array:
        return jnp.exp(logs)

    def log(self, values: Array) -> Array:
        return jnp.log(values)

    def times(self, a: Array, b: Array) -> Array:
        return a * b

    def add(self, *terms: Array) -> Array:
        return functools.reduce(jnp.add, terms)

    def contract(self, subscripts: str, a: Array, b: Array) -> Array:
        return contract_rows(subscripts, a, b)

    def uses(self, values: Array, gradient: Array) -> Array:
        # Parses through the leak would otherwise give counts to symbols that no real parse has.
        return jnp.where(values * gradient < np.exp(0.7 * self.leak), 0, values * gradient)


@dataclasses.dataclass(frozen=True)
class Logarithms(Semiring):
    """Each sum is a choice that `rule` weighs. A parse meets no choice twice, so draws at each make a draw of it."""

    rule: Rule
    numbers: Array
    """(sentences,): what the draws of each depend on."""
    key: Array | None = None

    zero = -np.inf

    def at(self, width: Array) -> Self:
        return dataclasses.replace(self, numbers=hashing.scramble(hashing.scramble(0, self.numbers), width))

    def from_log(self, logs: Array) -> Array:
        return logs

    def log(self, values: Array) -> Array:
        return values

    def times(self, a: Array, b: Array) -> Array:
        return a + b

    def add(self, *terms: Array) -> Array:
        return self.choose(jnp.stack(jnp.broadcast_arrays(*terms)), "+")

    def contract(self, subscripts: str, a: Array, b: Array) -> Array:
        first, second, kept = subscripts.replace("->", ",").split(",")
        summed = "".join(axis for axis in first if axis not in kept)
        scores = _aligned(a, first, summed + kept) + _aligned(b, second, summed + kept)
        return self.choose(scores.reshape(-1, *scores.shape[len(summed) :]), subscripts)

    def uses(self, values: Array, gradient: Array) -> Array:
        return jnp.where(values > -jnp.inf, gradient, 0)

    def choose(self, scores: Array, name: str) -> Array:
        """Weigh the options along the leading axis. Choices of one width need different names to draw independently."""
        seeds = hashing.scramble(np.uint32(zlib.crc32(name.encode())), self.numbers)
        numbers = hashing.scramble(seeds[:, None], jnp.arange(scores[0, 0].size)[None]).ravel()
        return _bound(self.rule, scores.reshape(len(scores), -1), numbers, self.key).reshape(scores.shape[1:])


def _aligned(values: Array, axes: str, order: str) -> Array:
    """With its axes in `order`, and a length of 1 along those that it lacks."""
    values = values.transpose([axes.index(axis) for axis in order if axis in axes])
    return jnp.expand_dims(values, [place for place, axis in enumerate(order) if axis not in axes])


def _weigh(rule: Rule, scores: Array, numbers: Array, key: Array | None) -> tuple[Array, Array]:
    """Rules take no choice whose options are all −inf, so `IMPOSSIBLE` stands in for it while they weigh."""
    q, bound = rule.weigh(jnp.maximum(scores, IMPOSSIBLE), numbers, key)
    return q, jnp.where(bound < IMPOSSIBLE / 2, -jnp.inf, bound)


@jax.custom_jvp
def _bound(rule: Rule, scores: Array, numbers: Array, key: Array | None) -> Array:
    """The rule's bound, with its q as the gradient: one option even among ties, or the options that were drawn."""
    return _weigh(rule, scores, numbers, key)[1]


@_bound.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    q, bound = _weigh(*primals)
    return bound, (q * tangents[1]).sum(0)
