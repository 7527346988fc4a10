"""The one place that chooses between the kernel and XLA."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core.numbers import divide, float_type
from jaxem.core.rows import Block, Rows
from jaxem.core.rules import Hard, Rule, Soft
from jaxem.kernels import device
from jaxem.kernels.fused.features import Features, Linear
from jaxem.kernels.fused.sums import ROUNDING, fused_sums
from jaxem.kernels.fused.tiles import fits
from jaxem.kernels.reductions import escalate

T = TypeVar("T")

FEWEST_ROWS = 2048
"""A smaller load is not worth compiling the kernel for."""

LARGEST_TERMS = 2.0**-7 / ROUNDING
"""In nats, how large the terms of a score may be before they cancel: a Gaussian some 21 deviations from the center.

The typical error, an eighth of `ROUNDING` times this, is then a thousandth of a nat in a score, and a thousandth of a
variance in what one row adds to it. Over many rows the latter averages out.
"""


class Expansion(NamedTuple):
    """A pass whose log joints are `features(x − center) @ coefficients.T`. The first feature is 1."""

    features: Features | Callable[[Array], Array]
    """If the kernel cannot build them, a function that does so a block at a time, and takes no `center`."""
    center: Array | None
    coefficients: Array
    finish: Callable[[Array], Any]
    """From the weighted sums of responsibility × feature, the statistics."""
    nat: Callable[[Any], Array | float] = lambda statistics: 1.0
    """From the statistics, how much of each component's score counts as one nat."""


def fused_or(
    plain: Callable[[], tuple[T, Array]], expand: Callable[[], Expansion] | None, rows: Rows, rule: Rule
) -> tuple[T, Array]:
    """The statistics and the bound of a pass: from the kernel if it can run and is accurate, and else from `plain`."""
    stored = rows.stored()
    if not available() or expand is None or stored is None or rows.load < FEWEST_ROWS or type(rule) not in (Soft, Hard):
        return plain()
    expansion = expand()
    features, (n_components, n_features) = expansion.features, expansion.coefficients.shape
    n_columns, on_chip = (
        (stored[0].shape[1], features) if isinstance(features, Features) else (n_features - 1, Linear())
    )
    if n_features == 1 or not fits(n_columns, n_components, on_chip) or _partitioned(stored[0], expansion.coefficients):
        return plain()

    def run(x: Array, weights: Array | None) -> tuple[Array, Array]:
        operands = lax.stop_gradient((x, weights, expansion.center, expansion.coefficients))
        return fused_sums(*operands, on_chip, hard=isinstance(rule, Hard))

    def run_on_block(block: Block) -> tuple[Array, Array]:
        return run(features(block.x)[:, 1:], block.weights)

    def fused() -> tuple[T, Array]:
        sums, bound = run(*stored) if isinstance(features, Features) else rows.sum(run_on_block, n_features)
        statistics = expansion.finish(sums)
        terms = expansion.coefficients[:, 1:] * divide(sums[:, 1:], sums[:, :1])
        accurate = jnp.all(jnp.linalg.norm(terms, axis=1) <= LARGEST_TERMS * expansion.nat(statistics))
        return escalate(~accurate, [lambda: (statistics, bound), plain])

    # XLA drops whichever goes unused. The data may be on a CPU even where the default device is a card.
    reference = plain()
    return _differentiated_as(reference, lax.platform_dependent(cuda=fused, default=lambda: reference))


def available() -> bool:
    return requested() and runs_here()


def runs_here() -> bool:
    """Ask before tracing the kernel: compiled for another card, it aborts the process."""
    card = device.device()
    on_hopper = card.platform == "gpu" and str(card.compute_capability) == "9.0"
    return on_hopper and jax.__version_info__ >= (0, 11, 2) and float_type() == jnp.float32


@functools.cache
def requested() -> bool:
    """Read once in a process, so that no program in `jit`'s cache can be for the other answer."""
    value = os.environ.get("JAXEM_FUSED") or "0"
    if value not in ("0", "1"):
        raise ValueError(f"The environment variable JAXEM_FUSED must be 0 or 1, not {value!r}.")
    return value == "1"


def _partitioned(*operands: Array) -> bool:
    """Whether XLA is left to spread the work over devices, as it cannot a kernel's. Under `shard_map` it is not."""
    meshes = [jax.typeof(each).sharding.mesh for each in operands]
    return any(mesh.shape[axis] > 1 for mesh in meshes for axis in (*mesh.auto_axes, *mesh.explicit_axes))


@jax.custom_jvp
def _differentiated_as(reference: T, value: T) -> T:
    return value


@_differentiated_as.defjvp
def _(primals: tuple[T, T], tangents: tuple[T, T]) -> tuple[T, T]:
    return primals[0], tangents[0]
