"""SQUAREM (Varadhan and Roland, 2008), scheme S3."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.algorithms.em import EM
from jaxem.core import trees
from jaxem.core.algorithm import Algorithm, Info, Request
from jaxem.core.expectation import Expectation, slope
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats, divide, epsilon
from jaxem.core.rules import Rule
from jaxem.core.trees import pytree

FIRST, SECOND, TRIAL = range(3)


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
    """A cycle is three passes: two steps of `base`, then one from their extrapolation, if that is no worse."""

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
        return SquaremState(params, params, jnp.int32(FIRST), params, free, params, *as_floats((-jnp.inf, 1, 4, 100)))

    def request(self, model: Model, state: SquaremState) -> Request:
        return self.base.request(model, self._base_state(model, state))

    def update(self, model: Model, state: SquaremState, q: Expectation) -> tuple[SquaremState, Info]:
        stepped, info = self.base.update(model, self._base_state(model, state), q)
        new, objective = stepped.params, info.objective
        gain = jnp.abs(trees.dot(slope(model, q, new), trees.subtract(new, q.params)))

        origin = trees.select(state.phase == FIRST, state.point, state.origin)
        start = model.unconstrain(origin, origin)
        moved = trees.subtract(model.unconstrain(new, origin), start)
        bend = trees.subtract(moved, trees.scale(state.first_step, 2))
        ratio = jnp.sqrt(divide(trees.dot(state.first_step, state.first_step), trees.dot(bend, bend)))
        length = jnp.clip(ratio, 1, state.longest)
        leap = trees.add(trees.scale(state.first_step, 2 * length), trees.scale(bend, length**2))
        trial = model.constrain(trees.add(start, leap), origin)

        after_first = state._replace(params=new, point=new, origin=origin, first_step=moved, objective=objective)
        slowness = jnp.maximum(ratio, 0.7 * state.slowness)
        after_second = state._replace(point=trial, fallback=new, objective=objective, length=length, slowness=slowness)
        accepted = (objective >= state.objective - 2 * epsilon() * jnp.abs(state.objective)) & trees.all_finite((new, gain))
        params = trees.select(accepted, new, state.fallback)
        longest = jnp.where(accepted, jnp.maximum(state.longest, 4 * state.length), jnp.maximum(state.length / 4, 2))
        objective = jnp.where(accepted, objective, state.objective)
        after_trial = state._replace(params=params, point=params, objective=objective, longest=longest)

        following = trees.select(state.phase == FIRST, after_first, trees.select(state.phase == SECOND, after_second, after_trial))
        remaining = gain * jnp.clip(following.slowness, 1, 1e4)
        remaining = jnp.where((state.phase == TRIAL) & ~accepted, jnp.finfo(gain.dtype).max, remaining)
        return following._replace(phase=(state.phase + 1) % 3), Info(following.objective, remaining)

    def _base_state(self, model: Model, state: SquaremState) -> Any:
        return self.base.init(model, state.point, jax.random.key(0))
