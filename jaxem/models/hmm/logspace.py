"""The forward and backward recursions in logarithms, for any E rule and any transitions.

Each step of the forward recursion chooses, for every next state, the state to come from. The rule makes that choice,
so `Hard` gives Viterbi's algorithm, and `Sampled` forward filtering with backward sampling. The backward recursion
follows the choices from the end: it is the gradient of the forward one, with the choices made again and not stored.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import hashing, numbers, trees
from jaxem.core.rules import Rule
from jaxem.models.hmm.lanes import Chain, Lanes, Smoothed


def smooth(transitions: Array, chain: Chain, weights: Array, lanes: Lanes, rule: Rule, key: Array | None) -> Smoothed:
    _, n_states, n_lanes = chain.scores.shape
    logs, identity = numbers.log(transitions), jnp.eye(n_states, dtype=transitions.dtype)

    def choose(options: Array, seeds: Array) -> tuple[Array, Array]:
        """From (states, next states, lanes): q(state | next state), and the bound for each next state."""
        reachable = options.max(0) > -jnp.inf
        counters = hashing.scramble(seeds[None], jnp.arange(n_states)[:, None])
        q, bounds = rule.weigh(jnp.where(reachable[None], options, 0).reshape(n_states, -1), counters.ravel(), key)
        return q.reshape(options.shape), jnp.where(reachable, bounds.reshape(reachable.shape), -jnp.inf)

    def leave(message: Array, step: Chain) -> tuple[Array, Array]:
        moves = jnp.where(step.linked[None, None], logs[:, :, None], 0)
        return choose((message + step.scores)[:, None] + moves, step.numbers)

    def forward(message: Array, step: Chain) -> tuple[Array, tuple[Array, Array]]:
        following, peak = _lowered(leave(message, step)[1], 0)
        return following, (message, peak)

    def backward(carry: tuple, step: tuple[Array, Chain]) -> tuple[tuple, Array]:
        following, counts = carry
        pairs = leave(*step)[0] * following[None]
        marginal = pairs.sum(1)
        marginal /= marginal.sum(0, keepdims=True)
        pairs = (pairs * (weights * step[1].linked)[None, None]).sum(2)
        return (marginal, trees.add_compensated(counts, pairs)), marginal * weights[None]

    def extend(transfer: Array, step: Chain) -> tuple[Array, None]:
        return _lowered(jax.vmap(lambda message: leave(message, step)[1])(transfer), (0, 1))[0], None

    def cross(message: Array, transfer: Array) -> Array:
        return _lowered(choose(message[:, None] + transfer, jnp.zeros(message.shape[1], int))[1], 0)[0]

    def compose(choices: Array, step: tuple[Array, Chain]) -> tuple[Array, None]:
        return (choices[:, :, None] * leave(*step)[0][None]).sum(1), None

    identities = jnp.broadcast_to(identity[:, :, None], (n_states, n_states, n_lanes))
    first, last = jnp.zeros_like(identities[0]), identities[0]
    if lanes.n_chunks > 1:
        first = lanes.relay(cross, first[:, 0], lax.scan(extend, numbers.log(identities), chain)[0], reverse=False)
    messages, bounds = lax.scan(forward, first, chain)[1]
    if lanes.n_chunks > 1:  # From the choices that the chunks themselves will make, so that their paths meet.
        last = lanes.unwind(lax.scan(compose, identities, (messages, chain))[0])
    start = last, (jnp.zeros_like(transitions),) * 2
    (_, (counts, _)), marginals = lax.scan(backward, start, (messages, chain), reverse=True)
    return Smoothed(bounds.sum(0), marginals, counts)


def _lowered(logs: Array, axis: int | tuple[int, ...]) -> tuple[Array, Array]:
    """With a maximum of 0, which keeps their digits on a long sequence; and by how much they were lowered."""
    peak = logs.max(axis, keepdims=True)
    return logs - jnp.where(peak > -jnp.inf, peak, 0), peak.squeeze(axis)
