"""Choosing, on every pass, between the fast form of a Gaussian and the accurate one."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.numbers import epsilon
from jaxem.families.family import Form
from jaxem.families.gaussian.covariance import LOG_ROOT_TAU, Covariance
from jaxem.kernels.reductions import escalate

T = TypeVar("T")

SMALL = 2**18
"""Up to this many rows × components × columns, a second form would cost more to compile than it saves."""


def log_peak(covariance: Covariance, mean: Array, scale: Array) -> Array:
    """Each component's log-density at its mean."""
    log_scales = jnp.broadcast_to(jnp.log(covariance.diagonal(scale)), mean.shape)
    return -log_scales.sum(1) - mean.shape[1] * LOG_ROOT_TAU


def with_form(
    covariance: Covariance, mean: Array, scale: Array, peaks: Array, load: float, n_gaps: int, use: Callable[[Form], T]
) -> T:
    """Expand the square for the components where that is accurate, and center the others."""
    whitener = covariance.invert(scale)
    components = mean, whitener, peaks

    def centered(components: tuple[Array, Array, Array]) -> Form:
        return covariance.gappy_form(*components, n_gaps) if n_gaps else covariance.centered_form(*components)

    if load * mean.size <= SMALL or not covariance.expands_well(len(mean), mean.shape[1], n_gaps > 0):
        return use(centered(components))

    center, risk = _center_and_risk(covariance, *lax.stop_gradient((mean, scale, whitener)))
    # The expanded form's relative error in a variance is up to 13 ε × risk: under 5e-4 in float32, 3e-9 in float64.
    n_at_risk = jnp.sum(~(risk <= min(2**20, 5e-4 / (13 * epsilon()))))

    def expanded() -> Form:
        return covariance.expanded_form(center, *components, n_gaps > 0)

    def mixed() -> Form:
        worst = lax.top_k(risk, few)[1]
        return _patched(expanded(), centered(trees.take(components, worst)), worst)

    branches = [lambda: use(expanded()), lambda: use(centered(components))]
    few = min(32, len(mean) // 8)
    if few < 2 or covariance.shared or load * mean.size <= 128 * SMALL:
        return escalate(n_at_risk > 0, branches)
    return escalate(jnp.sum(n_at_risk > jnp.array([0, few])), [branches[0], lambda: use(mixed()), branches[1]])


def _center_and_risk(covariance: Covariance, mean: Array, scale: Array, whitener: Array) -> tuple[Array, Array]:
    """The best point to expand about, and by what factor each component's terms then exceed their sum.

    Weighting by precision puts the center on the tightest components, such as those of a pixel that is always 0.
    """
    precision = jnp.broadcast_to(covariance.column_norms(whitener), mean.shape)
    share = precision / precision.max(0, keepdims=True)
    center = (share * mean).sum(0, keepdims=True) / share.sum(0, keepdims=True)
    variance = covariance.column_norms(covariance.transpose(scale))
    return center, ((jnp.square(mean - center) + variance) * precision).max(1)


def _patched(form: Form, patch: Form, components: Array) -> Form:
    """`form`, except that `patch` computes `components`."""

    def read(x: Array) -> tuple[Array, Callable[[Array], Any]]:
        (scores, collect), (patch_scores, patch_collect) = form.read(x), patch.read(x)
        return scores.at[components].set(patch_scores), lambda q: (collect(q), patch_collect(q[components]))

    def finish(sums: Any) -> Any:
        return trees.put(form.finish(sums[0]), components, patch.finish(sums[1]))

    return Form(read, finish, form.width + patch.width)
