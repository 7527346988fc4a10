"""Sequences side by side, so that a step of a recursion works on all of them at once.

Time goes along the first axis and the lanes along the last. A lane is a sequence or, where there are too few of them to
keep the device busy, a chunk of one. Chunks are joined by their transfer matrices, which makes a pass parallel in time.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import hashing
from jaxem.core.rows import Block
from jaxem.kernels import device

SHORTEST_CUT = 512
"""On fewer steps, chunks save less than they cost to compile."""


class Chain(NamedTuple):
    """The log joint of a path is the sum of its `scores`, and of its log transitions out of the `linked` steps."""

    scores: Array
    """(steps, states, lanes). A first step's include the initial distribution, and padding is certain of state 0."""
    linked: Array
    """(steps, lanes): whether the sequence goes on after the step."""
    numbers: Array
    """(steps, lanes): what the draws at each step depend on."""


class Smoothed(NamedTuple):
    """What a forward and a backward recursion find. All but the bounds are multiplied by the lanes' weights."""

    bounds: Array
    """(lanes,). Those of a sequence's chunks add up to its own."""
    marginals: Array
    """(steps, states, lanes)."""
    transitions: Array
    """(states, states): the expected counts."""


class Lanes(NamedTuple):
    """How to lay out sequences of `span` steps."""

    span: int
    n_chunks: int

    @property
    def n_steps(self) -> int:
        return -(-self.span // self.n_chunks)

    def fold(self, values: Any, fill: float | None = 0) -> Array:
        """From (sequences, span, ...) to (steps, lanes, ...). With `fill=None`, the last step fills the last chunk."""
        shape = len(values), self.n_chunks * self.n_steps - self.span, *values.shape[2:]
        tail = jnp.broadcast_to(values[:, -1:] if fill is None else jnp.asarray(fill, values.dtype), shape)
        return jnp.concatenate([values, tail], axis=1).reshape(-1, self.n_steps, *shape[2:]).swapaxes(0, 1)

    def unfold(self, values: Array) -> Array:
        """The inverse of `fold`."""
        return values.swapaxes(0, 1).reshape(-1, self.n_chunks * self.n_steps, *values.shape[2:])[:, : self.span]

    def spread(self, values: Array) -> Array:
        """From one value a sequence to one a lane."""
        return jnp.repeat(values, self.n_chunks)

    def times(self, n_sequences: int) -> Array:
        """(steps, lanes): the place of each step in its sequence."""
        return jnp.arange(self.n_steps)[:, None] + self.n_steps * jnp.tile(jnp.arange(self.n_chunks), n_sequences)[None]

    def left(self, block: Block) -> Array:
        """(steps, lanes): how many steps a sequence has from each one on. A sequence of weight 0 has none."""
        assert block.lengths is not None
        return self.spread(block.lengths * (block.weights > 0))[None] - self.times(len(block.x))

    def chain(self, block: Block, scores: Array) -> Chain:
        seeds = self.spread(hashing.scramble(0, block.numbers))
        return Chain(scores, self.left(block) > 1, hashing.scramble(seeds[None], self.times(len(block.x))))

    def relay(self, cross: Callable[[Array, Array], Array], message: Array, matrices: Array, reverse: bool) -> Array:
        """Hand a message from chunk to chunk by `cross(message, matrix)`, and return what reaches each.

        `message` is (states,), and starts every sequence. `matrices` are (states, states, lanes).
        """
        by_chunk = jnp.moveaxis(matrices.reshape(*matrices.shape[:2], -1, self.n_chunks), -1, 0)
        start = jnp.broadcast_to(message[:, None], by_chunk.shape[2:])
        reached = lax.scan(lambda message, matrix: (cross(message, matrix), message), start, by_chunk, reverse=reverse)
        return jnp.moveaxis(reached[1], 0, -1).reshape(len(message), -1)

    def unwind(self, choices: Array) -> Array:
        """The marginal at the step after each chunk. `choices` is q(a chunk's first state | that step's state)."""
        last = jnp.eye(len(choices), dtype=choices.dtype)[0]
        return self.relay(lambda marginal, choice: (choice * marginal[None]).sum(1), last, choices, reverse=True)


def lanes_for(block: Block, transfer_cost: int) -> Lanes:
    """Cut the sequences if a step of their transfer matrices, at `transfer_cost` each, is cheaper than a launch."""
    n_sequences, span = block.x.shape[:2]
    if span < SHORTEST_CUT or n_sequences * transfer_cost > (2**11 if device.on_cpu() else 2**16):
        return Lanes(span, 1)
    return Lanes(span, 2 ** round(math.log2(2 * span) / 2))
