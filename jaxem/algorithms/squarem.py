"""SQUAREM (Varadhan and Roland, 2008), scheme S1."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.algorithms.em import EM, EMState
from jaxem.core import trees
from jaxem.core.algorithm import Algorithm, Info, Request
from jaxem.core.expectation import Expectation, gain
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats, divide, epsilon
from jaxem.core.rules import Rule
from jaxem.core.trees import pytree

FIRST, SECOND, TRIAL, APPEAL = range(4)


class SquaremState(NamedTuple):
    params: Any
    """The estimate so far, whose objective never falls."""
    point: Any
    """Where the next pass is made."""
    phase: Array
    origin: Any
    """Where this cycle began."""
    first_step: Any
    fallback: Any
    """Two plain steps from the origin."""
    objective: Array
    length: Array
    longest: Array
    """The cap on `length`, which grows while extrapolations succeed."""
    slowness: Array
    """The longest of the recent lengths, an estimate of 1 / (1 − λ) for the slowest rate λ."""


@pytree
class Squarem(Algorithm):
    """A cycle is three passes: two steps of `base`, then one from their extrapolation.

    If the extrapolation is worse, the step from it may still make up for that, and then opens the next cycle.
    """

    base: Algorithm = EM()

    @property
    def estimates_remaining(self) -> bool:
        return True

    @property
    def scoring_rule(self) -> Rule:
        return self.base.scoring_rule

    def init(self, model: Model, params: Any, key: Array, n_rows: int | None = None) -> SquaremState:
        if model.hard:
            raise ValueError(f"squarem needs smooth steps, and {type(model).__name__}'s are not. Use hard_em.")
        params = model.check_shapes(params, None)
        free = model.unconstrain(params, params)
        numbers = as_floats((-jnp.inf, 1, 4, 100))
        return trees.unshared(SquaremState(params, params, jnp.int32(FIRST), params, free, params, *numbers))

    def request(self, model: Model, state: SquaremState) -> Request:
        return self.base.request(model, self._base_state(model, state))

    def update(self, model: Model, state: SquaremState, q: Expectation) -> tuple[SquaremState, Info]:
        base_state, info = self.base.update(model, self._base_state(model, state), q)
        new, objective = base_state.params, info.objective
        gained = gain(model, q, new)

        opening = (state.phase == FIRST) | (state.phase == APPEAL)
        origin = trees.select(opening, state.point, state.origin)
        start = model.unconstrain(origin, origin)
        moved = trees.subtract(model.unconstrain(new, origin), start)
        leap, length, slowness = _extrapolate(state.first_step, moved, state.longest)
        stepped = state._replace(params=new, point=new, objective=objective)

        after_first = stepped._replace(phase=jnp.int32(SECOND), origin=origin, first_step=moved)
        after_second = stepped._replace(
            params=state.params,
            point=model.constrain(trees.add(start, leap), origin),
            phase=jnp.int32(TRIAL),
            fallback=new,
            length=length,
            slowness=jnp.maximum(slowness, 0.7 * state.slowness),
        )
        after_trial = stepped._replace(phase=jnp.int32(FIRST))
        accepted = trees.select(opening, after_first, trees.select(state.phase == SECOND, after_second, after_trial))

        on_trial, finite = state.phase >= TRIAL, trees.all_finite((new, gained, objective))
        worse = on_trial & ~(finite & (objective >= state.objective - 2 * epsilon() * jnp.abs(state.objective)))
        appeal = state._replace(params=state.fallback, point=new, phase=jnp.int32(APPEAL))
        retreat = state._replace(params=state.fallback, point=state.fallback, phase=jnp.int32(FIRST))
        retreat = retreat._replace(longest=jnp.maximum(state.length / 4, 2))
        accepted = accepted._replace(longest=jnp.maximum(state.longest, on_trial * 4 * state.length))
        following = trees.select(worse, trees.select((state.phase == TRIAL) & finite, appeal, retreat), accepted)
        remaining = jnp.where(worse, jnp.finfo(gained.dtype).max, gained * jnp.clip(following.slowness, 1, 1e4))
        return following, Info(following.objective, remaining)

    def _base_state(self, model: Model, state: SquaremState) -> Any:
        base = self.base.init(model, state.point, jax.random.key(0))
        return base._replace(rate=None) if isinstance(base, EMState) else base  # Its rate would go unread.


def _extrapolate(one_step: Any, two_steps: Any, longest: Array) -> tuple[Any, Array, Array]:
    """The leap, its length in plain steps, and the length at which the slowest direction would be done."""
    bend = trees.subtract(two_steps, trees.scale(one_step, 2))
    curvature = trees.dot(bend, bend)
    length = jnp.clip(divide(jnp.abs(trees.dot(one_step, bend)), curvature), 1, longest)
    leap = trees.add(trees.scale(one_step, 2 * length), trees.scale(bend, length**2))
    return leap, length, jnp.sqrt(divide(trees.dot(one_step, one_step), curvature))
