"""The forward and backward recursions in scaled probabilities (Rabiner, 1989), where a step is one matrix product.

Scaling drops whatever is far less likely than the best state so far. That is safe only if the best state can stand in
for it later, so every transition must be at least `floor()`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.numbers import divide, float_type
from jaxem.kernels.products import contract_rows
from jaxem.models.hmm.lanes import Chain, Lanes, Smoothed

FEW_STATES = 8
"""Up to so many, a product is faster written out."""


def floor() -> float:
    """3e-10 in float32. A path that matters may be behind by three such factors and by rounding, and not underflow."""
    return float(np.finfo(float_type()).tiny) ** 0.25


def smooth(transitions: Array, chain: Chain, weights: Array, lanes: Lanes) -> Smoothed:
    # States that are not in use have no transitions into them, and the backward recursion divides by their sum.
    transitions = transitions + (transitions == 0) * floor()

    # Normalizing is left to the next step's first loop over the states, which saves one of its own.
    def forward(carry: tuple, scores: Array, linked: Array) -> tuple[tuple, Array, tuple]:
        (reached, scale, arrives), (odds, peak) = carry, _odds(scores)
        joint = jnp.where(arrives[None], reached * scale[None], 1) * odds
        reached, scale = _apply(transitions.T, joint), 1 / joint.sum(0)
        return (reached, scale, linked), joint, (reached, scale, peak)

    def backward(carry: tuple, joint: Array, step: tuple) -> tuple[tuple, Array, None]:
        (following, counts), (reached, scale, linked) = carry, step
        share = weights * scale
        ratio = following * divide(share * linked, following.sum(0))[None] / (reached * scale[None])
        marginal = joint * (_apply(transitions, ratio) + (share * ~linked)[None])
        return (marginal, trees.add_compensated(counts, contract_rows("il,jl->ij", joint, ratio))), marginal, None

    first = last = jnp.ones_like(chain.scores[0])
    if lanes.n_chunks > 1:
        first, last = _boundaries(transitions, chain, lanes)
    start = first, jnp.ones_like(weights), jnp.ones_like(weights, bool)
    _, joints, (reached, scales, peaks) = _overwrite(forward, start, chain.scores, chain.linked, reverse=False)
    end = last, (jnp.zeros_like(transitions),) * 2
    (_, (counts, _)), marginals, _ = _overwrite(backward, end, joints, (reached, scales, chain.linked), reverse=True)
    return Smoothed((peaks - jnp.log(scales)).sum(0), marginals, counts * transitions)


def _overwrite(function: Callable, carry: Any, values: Array, others: Any, reverse: bool) -> tuple[Any, Array, Any]:
    """A scan of `function(carry, value, other)` whose first output replaces `values`, which spares the cache."""

    # The next value is read after this one is written. In the other order, XLA may copy all of them at every step.
    def step(state: tuple[Any, Array, Array], each: tuple[Array, Array, Any]) -> tuple[tuple[Any, Array, Array], Any]:
        (carry, value, values), (time, next_time, other) = state, each
        carry, value, kept = function(carry, value, other)
        values = lax.dynamic_update_index_in_dim(values, value, time, 0)
        return (carry, lax.dynamic_index_in_dim(values, next_time, keepdims=False), values), kept

    times = jnp.arange(len(values), dtype=jnp.uint32)
    start, steps = (carry, values[-1 if reverse else 0], values), (times, jnp.roll(times, 1 if reverse else -1), others)
    (carry, _, values), kept = lax.scan(step, start, steps, reverse=reverse)
    return carry, values, kept


def _boundaries(transitions: Array, chain: Chain, lanes: Lanes) -> tuple[Array, Array]:
    """The prediction for each chunk's first step, and the marginal at the step after its last."""

    def extend(transfer: Array, step: Chain) -> tuple[Array, None]:
        joint = transfer * _odds(step.scores)[0][:, None]
        by_start = joint.sum(0, keepdims=True)
        moved = jnp.where(step.linked[None, None], _apply(transitions.T, joint), by_start)
        return moved * (1 / by_start.sum(1, keepdims=True)), None

    def cross(predicted: Array, transfer: Array) -> Array:
        reached = (predicted[:, None] * transfer).sum(0)
        return reached / reached.sum(0, keepdims=True)

    _, n_states, n_lanes = chain.scores.shape
    identity = jnp.broadcast_to(jnp.eye(n_states, dtype=transitions.dtype)[:, :, None], (n_states, n_states, n_lanes))
    transfers = lax.scan(extend, identity, chain)[0].swapaxes(0, 1)
    first = lanes.relay(cross, jnp.ones_like(transitions[0]), transfers, reverse=False)
    joint = first[:, None] * transfers
    # Where no step leads into a chunk, its prediction is all ones, and not a distribution.
    opens = ~jnp.roll(chain.linked[-1], 1)
    return jnp.where(opens[None], 1, first), lanes.unwind(joint / joint.sum(0, keepdims=True))


def _odds(scores: Array) -> tuple[Array, Array]:
    peak = lax.stop_gradient(scores.max(0))
    return jnp.exp(scores - peak[None]), peak


def _apply(matrix: Array, vectors: Array) -> Array:
    """The product along the leading axis of `vectors`."""
    if len(matrix) > FEW_STATES:
        return contract_rows("ij,j...->i...", matrix, vectors)
    columns = matrix.T.reshape(*matrix.shape, *[1] * (vectors.ndim - 1))
    return functools.reduce(jnp.add, (column * vector[None] for column, vector in zip(columns, vectors, strict=True)))
