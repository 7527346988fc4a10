"""Finding the nearest center to each row."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxem.core.numbers import epsilon
from jaxem.core.rules import argmax
from jaxem.kernels import device
from jaxem.kernels.products import contract, contract_rows
from jaxem.kernels.reductions import columns_of, escalate, squared_distances

T = TypeVar("T")

Search = Callable[[Array, Array | None], Array]
"""From rows, and perhaps a center that each must pass over, to the first of the nearest centers."""

GROUP = 16


def with_search(centers: Array, alive: Array | None, use: Callable[[Search, int], T]) -> T:
    """Call `use` with the fastest search that is accurate for `centers`, and the floats that it holds for a row."""
    n_centers, n_columns = centers.shape
    if device.on_cpu() and n_centers >= 4 * GROUP and n_columns <= 6:
        living = centers if alive is None else jnp.where(alive[:, None], centers, jnp.inf)
        return use(functools.partial(_by_groups, living), 8 * n_columns)

    def by_scores(closeness: Callable[[Array], Array]) -> T:
        def search(x: Array, barred: Array | None) -> Array:
            scores = closeness(x) if alive is None else jnp.where(alive[:, None], closeness(x), -jnp.inf)
            if barred is not None:
                scores = jnp.where(jnp.arange(n_centers)[:, None] == barred[None], -jnp.inf, scores)
            return argmax(scores)

        return use(search, n_centers // 2 + 3 * n_columns)

    def centered() -> T:
        return by_scores(lambda x: -squared_distances(x, centers))

    if n_columns <= 3:
        return centered()
    origin, offsets, half_norms, half_gaps = about_middle(centers)

    def expanded() -> T:
        return by_scores(lambda x: contract_rows("kd,nd->kn", offsets, x - origin) - half_norms)

    # Expanding the square is safe while its error is under a thousandth of the gap between any two centers.
    return escalate(jnp.any(half_gaps < 1e3 * epsilon() * half_norms), [expanded, centered])


def about_middle(centers: Array) -> tuple[Array, Array, Array, Array]:
    """The centers' mean, their offsets from it, and half the squares of those and of the gaps to the other centers."""
    origin = centers.mean(0, keepdims=True)
    offsets = centers - origin
    half_norms = jnp.square(offsets).sum(1, keepdims=True) / 2
    half_gaps = half_norms + half_norms.T - contract("kd,jd->kj", offsets, offsets)
    return origin, offsets, half_norms, jnp.where(jnp.eye(len(centers), dtype=bool), jnp.inf, half_gaps)


def _by_groups(centers: Array, x: Array, barred: Array | None) -> Array:
    """First the group, and then its member. Only the least distance in a group leaves the registers."""
    padded = jnp.pad(centers, [(0, -len(centers) % GROUP), (0, 0)], constant_values=jnp.inf)
    groups, columns = padded.reshape(-1, GROUP, x.shape[1]), columns_of(x)

    def distance_to(group: Array, member: int) -> Array:
        total = functools.reduce(jnp.add, map(lambda a, b: jnp.square(a - b), columns, groups[group][member]))
        return total if barred is None else jnp.where(barred == group * GROUP + member, jnp.inf, total)

    def challenge(group: Array, leaders: tuple[Array, Array]) -> tuple[Array, Array]:
        distance = functools.reduce(jnp.minimum, [distance_to(group, member) for member in range(GROUP)])
        return jnp.minimum(distance, leaders[0]), jnp.where(distance < leaders[0], jnp.int32(group), leaders[1])

    start = jnp.full_like(columns[0], jnp.inf), jnp.zeros(len(x), jnp.int32)
    group = lax.fori_loop(0, len(groups), challenge, start)[1]
    distances = jnp.square(groups[group] - x[:, None]).sum(2)
    if barred is not None:
        distances = jnp.where(jnp.arange(GROUP)[None] == (barred - group * GROUP)[:, None], jnp.inf, distances)
    return group * GROUP + distances.argmin(1).astype(jnp.int32)
