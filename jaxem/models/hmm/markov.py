"""The chain of states on its own."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.kernels.products import contract

DOUBLINGS = 10


def occupancy(initial: Array, transitions: Array) -> Array:
    """The share of the first 2 ** `DOUBLINGS` steps that each state expects. Unlike a stationary one, it is unique."""

    def double(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        shares, power = carry
        power /= power.sum(1, keepdims=True)
        return (shares + contract("i,ij->j", shares, power)) / 2, contract("ij,jk->ik", power, power)

    return lax.fori_loop(0, DOUBLINGS, double, (initial, transitions))[0]


def walk(initial: Array, transitions: Array, key: Array, opens: Array) -> Array:
    """A state for each step, where `opens` marks those that start a sequence."""
    rows = jnp.concatenate([transitions, initial[None]])
    # Rounding in the running sums must leave no room for an entry of 0.
    upper = lax.cummax(jnp.where(rows > 0, jnp.cumsum(rows, axis=1), 0), axis=1)

    def move(state: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        limits = upper[jnp.where(step[0], len(initial), state)]
        state = jnp.sum(limits <= step[1] * limits[-1], dtype=jnp.int32)
        return state, state

    return lax.scan(move, jnp.int32(0), (opens, jax.random.uniform(key, opens.shape, upper.dtype)))[1]
