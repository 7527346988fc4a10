"""EM as three choices: an E rule, a memory for statistics, and an M rule."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.algorithms.maximizers import ClosedForm, Maximizer
from jaxem.algorithms.memories import Batch, Memory
from jaxem.algorithms.rate import Rate, initial_rate, remaining_gain
from jaxem.core import trees
from jaxem.core.algorithm import Algorithm, Info, Minibatch, Request
from jaxem.core.expectation import Expectation, elbo
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats, float_type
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
    e: Rule = Soft()
    memory: Memory = Batch()
    m: Maximizer = ClosedForm()
    average: bool = static(default=False)

    @property
    def batch_size(self) -> int | None:
        return self.memory.batch_size

    @property
    def estimates_remaining(self) -> bool:
        return not self.noisy and isinstance(self.m, ClosedForm)

    @property
    def noisy(self) -> bool:
        return self.memory.noisy

    def init(self, model: Model, params: Any, key: Array, n_rows: int | None = None) -> EMState:
        params = model.check_shapes(params, None)
        seed = jax.random.bits(key, dtype=jnp.uint32) if self.batch_size else jnp.zeros((), jnp.uint32)
        rate = None if self.noisy else initial_rate(params)
        memory, maximizer = self.memory.init(model, params, n_rows), self.m.init(model, params)
        return EMState(params, params, jnp.zeros((), jnp.int32), seed, memory, maximizer, rate)

    def request(self, model: Model, state: EMState) -> Request:
        minibatch = Minibatch(state.step, state.seed) if self.batch_size else None
        return Request(state.latest, self.e, minibatch=minibatch)

    def update(self, model: Model, state: EMState, q: Expectation) -> tuple[EMState, Info]:
        objective = elbo(model, q.params, q)
        q, memory = self.memory.absorb(model, state.memory, q, state.step)
        latest, maximizer = self.m.update(model, state.maximizer, q, safeguard=not self.noisy)
        remaining, rate = as_floats(0), None
        if state.rate is not None:
            # A gradient step says little about the distance to the optimum. The step that EM would have taken does.
            best = latest if isinstance(self.m, ClosedForm) else model.maximize(q)
            remaining, rate = remaining_gain(model, q, best, state.rate, steady=self.estimates_remaining)
        # Polynomial-decay averaging (Shamir and Zhang, 2013) forgets the early steps without being told how many.
        params = trees.blend(state.params, latest, 8 / (state.step.astype(float_type()) + 8)) if self.average else latest
        return EMState(params, latest, state.step + 1, state.seed, memory, maximizer, rate), Info(objective, remaining)
