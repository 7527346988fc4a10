"""E rules that change as a run goes on."""

import abc
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxem.algorithms.schedules import Schedule
from jaxem.core import trees
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats
from jaxem.core.rules import Rule, Sampled, Soft, Tempered
from jaxem.core.trees import pytree

FOREVER = 2**30
"""A step by which any schedule has settled."""


class Scheduled(abc.ABC):
    """Gives each step a rule."""

    noisy: bool = False

    @abc.abstractmethod
    def at(self, step: Array) -> Rule: ...

    @abc.abstractmethod
    def final(self) -> Rule:
        """The rule whose bound the run is to maximize in the end."""

    def settled(self, step: Array) -> Array | bool:
        """Whether the run is maximizing that bound yet."""
        return True

    def disturb(self, model: Model, params: Any, step: Array, key: Array) -> Any:
        """The parameters that the step after `step` should start from."""
        return params


@pytree
class Drawing(Scheduled):
    draws: Schedule

    noisy = True

    def at(self, step: Array) -> Rule:
        return Sampled(self.draws(step))

    def final(self) -> Rule:
        return Soft()


@pytree
class Annealing(Scheduled):
    temperature: Schedule
    perturbation: Any

    def at(self, step: Array) -> Tempered:
        return Tempered(as_floats(self.temperature(step)))

    def final(self) -> Tempered:
        return self.at(jnp.int32(FOREVER))

    def settled(self, step: Array) -> Array:
        return jnp.isclose(self.at(step).temperature, self.final().temperature, rtol=1e-6)

    def disturb(self, model: Model, params: Any, step: Array, key: Array) -> Any:
        # Heat merges components, and EM alone never parts equal ones again.
        cooling = (self.at(step + 1).temperature != self.at(step).temperature) & ~self.settled(step)
        return trees.select(cooling, model.perturbed(params, key, self.perturbation), params)
