"""Sums and branches that XLA would otherwise make slow."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.numbers import divide
from jaxem.kernels import device

T = TypeVar("T")


def columns_of(x: Array) -> Array:
    """`x.T`, as a copy. A CPU would else read `x` in strides, once for each component, and not vectorize."""
    if not device.on_cpu():
        return x.T
    # Without the extra row, XLA would only relabel the layout.
    return lax.optimization_barrier(jnp.concatenate([x.T, jnp.ones_like(x.T[:1])]))[:-1]


def sum_terms(term: Callable[..., T], *operands: Array) -> T:
    """The sum of `term` over the leading axis of `operands`. `term` must vanish where they are all 0.

    A CPU would store every term before adding them. Written out a few at a time, they stay in registers.
    """
    shapes = jax.eval_shape(term, *trees.take(operands, 0))
    n_terms = len(operands[0])
    if not device.on_cpu() or n_terms * jax.tree.leaves(shapes)[0].size < 2**15 * min(n_terms, 8):
        return trees.total(jax.vmap(term)(*operands))
    if n_terms <= 32:
        return functools.reduce(trees.add, [term(*trees.take(operands, j)) for j in range(n_terms)])
    n_chunks = -(-n_terms // 32)
    size = -(-n_terms // n_chunks)

    def chunked(operand: Array) -> Array:
        padding = [(0, n_chunks * size - n_terms)] + [(0, 0)] * (operand.ndim - 1)
        return jnp.pad(operand, padding).reshape(n_chunks, size, *operand.shape[1:])

    def add_chunk(total: T, chunk: list[Array]) -> tuple[T, None]:
        terms = [term(*trees.take(chunk, j)) for j in range(size)]
        return functools.reduce(trees.add, [*terms, total]), None

    return lax.scan(add_chunk, trees.zeros_like(shapes), [chunked(operand) for operand in operands])[0]


def offsets(x: Array, center: Array, gaps: bool) -> Array:
    """x − center or, with `gaps`, 0 where x is missing."""
    return jnp.where(jnp.isnan(x), 0, x - center) if gaps else x - center


def squared_distances(x: Array, centers: Array, inverse_scales: Array | None = None, gaps: bool = False) -> Array:
    """From each of `centers` to each row of `x`, as (centers, rows), by subtracting first. `gaps` add nothing."""
    if inverse_scales is None:
        inverse_scales = jnp.ones_like(centers)

    def term(column: Array, center: Array, inverse_scale: Array) -> Array:
        return jnp.square(offsets(column[None, :], center[:, None], gaps) * inverse_scale[:, None])

    return sum_terms(term, columns_of(x), centers.T, inverse_scales.T)


def escalate(level: Array, branches: Sequence[Callable[[], T]]) -> T:
    """Run branch `level`, where any later branch would be right too.

    Under `vmap` the whole batch takes the latest branch that any of it needs; `lax.switch` would run them all.
    """
    return lax.switch(_batch_maximum(level.astype(jnp.int32)), branches)


def any_in_batch(condition: Array) -> Array:
    """`condition`, or under `vmap` whether it holds anywhere, so that a `cond` on it remains a branch."""
    return _batch_maximum(condition.astype(jnp.int32)) > 0


def update_if(condition: Array, function: Callable[[T], T], value: T) -> T:
    """`function(value)` if `any_in_batch(condition)`, else `value`. Unlike `cond`, it does not copy `value`."""
    start = any_in_batch(condition), value
    return lax.while_loop(lambda carry: carry[0], lambda carry: (jnp.asarray(False), function(carry[1])), start)[1]


@jax.custom_batching.custom_vmap
def _batch_maximum(level: Array) -> Array:
    return level


@_batch_maximum.def_vmap
def _(axis_size: int, batched: Any, level: Array) -> tuple[Array, bool]:
    return _batch_maximum(level.max()), False


def group_means(x: Array, weights: Array, groups: Array, n_groups: int) -> Array:
    """The weighted mean of the rows in each group, or the first row for a group that has none."""
    counts = jax.ops.segment_sum(weights, groups, n_groups)

    def refine(_: Array, means: Array) -> Array:
        sums = jax.ops.segment_sum(weights[:, None] * (x - means[groups]), groups, n_groups)
        return means + divide(sums, counts[:, None])

    # The second round adds up small residuals, and recovers the digits that the first one's long sums lost.
    return lax.fori_loop(0, 2, refine, jnp.broadcast_to(x[:1], (n_groups, x.shape[1])))


def fill_by_group(x: Array, weights: Array, groups: Array, n_groups: int) -> Array:
    """`x`, with each missing value replaced by the mean of its column in its group, or else in all rows."""
    missing = jnp.isnan(x)
    seen, values = ~missing * weights[:, None], jnp.where(missing, 0, x)
    overall = divide((seen * values).sum(0, keepdims=True), seen.sum(0, keepdims=True))
    if n_groups == 1:
        return jnp.where(missing, overall, x)
    sums, counts = (jax.ops.segment_sum(each, groups, n_groups) for each in (seen * values, seen))
    return jnp.where(missing, jnp.where(counts > 0, divide(sums, counts), overall)[groups], x)


def fill(x: Array) -> Array:
    """`x`, with each missing value replaced by the mean of its column."""
    return fill_by_group(x, jnp.ones_like(x[:, 0]), jnp.zeros(len(x), int), 1)
