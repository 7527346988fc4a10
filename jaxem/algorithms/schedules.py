"""Numbers that change with the step."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxem.core.checks import check_number
from jaxem.core.numbers import as_floats
from jaxem.core.trees import pytree

Schedule = Callable[[Array], Any]


@pytree
class PowerDecay:
    """The step size (step + offset) ** −exponent. Stepwise EM converges for exponents above 0.5, up to 1.

    >>> round(float(jaxem.PowerDecay(exponent=1.0)(2)), 3)
    0.25
    """

    exponent: Any = 0.7
    offset: Any = 2.0

    def __call__(self, step: Array) -> Array:
        return as_floats(step + self.offset) ** -self.exponent


@pytree
class Constant:
    value: Any

    def __call__(self, step: Array) -> Any:
        return self.value


def as_schedule(name: str, value: Any, holds: Callable[[Any], Any], requirement: str) -> Schedule:
    """A number or a function of the step, as a pytree. Numbers stay leaves, and so change without recompiling."""
    schedule = value if callable(value) else Constant(value)
    with jax.ensure_compile_time_eval():
        check_number(f"The first {name}" if callable(value) else name, schedule(0), holds, requirement)
    return jax.tree_util.Partial(schedule) if jax.tree_util.all_leaves([schedule]) else schedule
