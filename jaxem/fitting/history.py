"""The objective pass by pass, in arrays of a fixed size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.core import trees
from jaxem.core.numbers import float_type

SIZE = 128


class History(NamedTuple):
    """The objective that each pass saw, and the passes made before it. Unused entries are NaN.

    When the arrays fill up, every other entry is dropped, and passes are recorded half as often.
    """

    passes: Array
    objective: Array


class Recorder(NamedTuple):
    history: History
    seen: Array
    stride: Array


def new_recorder() -> Recorder:
    blank = jnp.full(SIZE, jnp.nan, float_type())
    return Recorder(History(blank, blank), jnp.int32(0), jnp.int32(1))


def record(recorder: Recorder, passes: Array, objective: Array) -> Recorder:
    history, seen, stride = recorder
    full = seen == SIZE * stride
    thinned = jax.tree.map(lambda values: jnp.pad(values[::2], (0, SIZE // 2), constant_values=jnp.nan), history)
    history, stride = trees.select(full, (thinned, 2 * stride), (history, stride))
    return Recorder(
        trees.select(jnp.arange(SIZE) * stride == seen, History(passes, objective), history), seen + 1, stride
    )
