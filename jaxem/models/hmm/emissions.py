"""A family's work on all steps of a block, a slab of time at once, outside the recursions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.rules import given_labels
from jaxem.families.family import Form
from jaxem.kernels import device


def score(form: Form, x: Array, present: Array, labels: Array, absent: Array) -> Array:
    """Log-densities (steps, states, lanes), from arrays of (steps, lanes, ...). Steps not `present` get `absent`."""

    def slab(x: Array, present: Array, labels: Array) -> Array:
        scores = jnp.where(present.reshape(1, -1), form.read(_flat(x))[0], absent[:, None])
        return given_labels(scores, labels.ravel()).reshape(-1, *labels.shape).swapaxes(0, 1)

    return map_slabs(slab, form.width, x, present, labels)


def collect(form: Form, x: Array, marginals: Array, present: Array) -> Any:
    """The family's statistics, from the steps that are `present`."""

    @jax.checkpoint
    def slab(x: Array, marginals: Array, present: Array) -> Any:
        return form.read(_flat(x))[1](by_state(marginals * present[:, None]))

    zero = trees.zeros_like(jax.eval_shape(slab, x[:1], marginals[:1], present[:1]))
    # A slab should be at least as much work as adding it to the sums, which a large vocabulary makes large.
    n_rows = max(_slab_rows(form.width), sum(leaf.size for leaf in jax.tree.leaves(zero)) // form.width)
    slabs = _slabs(n_rows, x, marginals, present)
    if len(slabs[0]) == 1:
        return form.finish(slab(x, marginals, present))
    return form.finish(lax.scan(lambda total, each: (trees.add(total, slab(*each)), None), zero, slabs)[0])


def map_slabs(function: Callable[..., Array], width: int, *arrays: Array) -> Array:
    """`function` of arrays with time along their first axis, where it holds `width` floats for each step of a lane."""
    slabs = _slabs(_slab_rows(width), *arrays)
    if len(slabs[0]) == 1:
        return function(*arrays)
    return _flat(lax.map(lambda each: jax.checkpoint(function)(*each), slabs))[: len(arrays[0])]


def by_state(values: Array) -> Array:
    """From (steps, states, lanes) to (states, rows), as families have them."""
    return values.swapaxes(0, 1).reshape(values.shape[1], -1)


def _slab_rows(width: int) -> int:
    """Fewer on a CPU than in a mixture's block, since the block's scores take up the cache too."""
    return min(1024, device.block_rows(width)) if device.on_cpu() else device.block_rows(width)


def _slabs(n_rows: int, x: Array, *others: Array) -> tuple[Array, ...]:
    """Cut along time. The steps that fill the last slab copy a real one in `x`, and are 0 in the `others`."""
    n_steps, n_lanes = x.shape[:2]
    most = min(n_steps, max(1, n_rows // n_lanes))
    size = min(range(most, most // 3, -1), key=lambda size: -n_steps % size)

    def cut(values: Array, mode: str = "constant") -> Array:
        padding = [(0, -n_steps % size)] + [(0, 0)] * (values.ndim - 1)
        return (jnp.pad(values, padding, mode) if n_steps % size else values).reshape(-1, size, *values.shape[1:])

    return cut(x, "edge"), *map(cut, others)


def _flat(values: Array) -> Array:
    return values.reshape(-1, *values.shape[2:])
