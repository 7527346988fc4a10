"""EM as three choices: an E rule, a memory for statistics, and an M rule."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.algorithms.e_rules import Scheduled
from jaxem.algorithms.maximizers import ClosedForm, Maximizer
from jaxem.algorithms.memories import Batch, Memory
from jaxem.algorithms.rate import Rate, initial_rate, remaining_gain
from jaxem.core import trees
from jaxem.core.algorithm import Algorithm, BatchSize, Info, Request
from jaxem.core.expectation import elbo
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats
from jaxem.core.rules import Rule, Soft
from jaxem.core.trees import pytree, static


class EMState(NamedTuple):
    params: Any
    """The estimate so far: `latest`, or its running average."""
    latest: Any
    """What the last M step gave, and the next E step uses."""
    step: Array
    seed: Array
    memory: Any
    maximizer: Any
    rate: Rate | None


@pytree
class EM(Algorithm):
    e: Rule | Scheduled = Soft()
    memory: Memory = Batch()
    m: Maximizer = ClosedForm()
    average: bool = static(default=False)

    @property
    def batch_size(self) -> BatchSize:  # type: ignore[override]
        return self.memory.batch_size

    @property
    def estimates_remaining(self) -> bool:
        return self._tracks_rate and isinstance(self.m, ClosedForm)

    @property
    def noisy(self) -> bool:
        return self.memory.noisy or (isinstance(self.e, Scheduled) and self.e.noisy)

    @property
    def scoring_rule(self) -> Rule:
        return self.e.final() if isinstance(self.e, Scheduled) else self.e

    @property
    def _tracks_rate(self) -> bool:
        return not self.noisy and self.batch_size is None

    def init(self, model: Model, params: Any, key: Array, n_rows: int | None = None) -> EMState:
        params = model.check_shapes(params, None)
        if not (model.has_statistics or isinstance(self.memory, Batch) or isinstance(self.m, ClosedForm)):
            raise ValueError(f"The {type(self.memory).__name__} memory keeps statistics, and this model has none.")
        maximizer, memory = self.m.init(model, params), self.memory.init(model, params, n_rows)
        rate = initial_rate(params) if self._tracks_rate and model.closed_form else None
        seed = jax.random.bits(key, dtype=jnp.uint32)
        return trees.unshared(EMState(params, params, jnp.int32(0), seed, memory, maximizer, rate))

    def request(self, model: Model, state: EMState) -> Request:
        rule = self.e.at(state.step) if isinstance(self.e, Scheduled) else self.e
        return self.memory.narrow(Request(state.latest, rule, _key(state)), state.memory, state.step, state.seed)

    def update(self, model: Model, state: EMState, q: Any) -> tuple[EMState, Info]:
        q, memory, info = self.memory.absorb(model, state.memory, q, state.step)
        latest, maximizer = self.m.update(model, state.maximizer, q, safeguard=not self.noisy)
        latest, maximizer = trees.select(
            self.memory.ready(state.step, memory), (latest, maximizer), (state.latest, state.maximizer)
        )
        remaining, rate = as_floats(0), None
        if state.rate is not None:
            # A gradient step says little about the distance to the optimum. The step that EM would have taken does.
            best = latest if isinstance(self.m, ClosedForm) else model.maximize(q)
            remaining, rate = remaining_gain(model, q, best, state.rate, steady=self.estimates_remaining)
        if isinstance(self.e, Scheduled):
            remaining = jnp.where(self.e.settled(state.step), remaining, jnp.inf)
            latest = self.e.disturb(model, latest, state.step, _key(state))
        # Polynomial-decay averaging (Shamir and Zhang, 2013) forgets the early steps without being told how many.
        params = trees.blend(state.params, latest, 8 / as_floats(state.step + 8)) if self.average else latest
        info = info._replace(objective=elbo(model, q.params, q._replace(bound=info.objective)), remaining=remaining)
        if not self.noisy:
            params, info = self.m.vetted(maximizer, params, info)
        return EMState(params, latest, state.step + 1, state.seed, memory, maximizer, rate), info

    def confirm(self, state: EMState) -> EMState:
        return state._replace(memory=self.memory.confirm(state.memory))


def _key(state: EMState) -> Array:
    return jax.random.fold_in(jax.random.key(state.seed), state.step)
