"""Numbers that change with the step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.core.checks import check_number
from jaxem.core.numbers import as_floats
from jaxem.core.trees import pytree

Schedule = Callable[[Array], Any]


@pytree
class PowerDecay:
    """The step size (step + offset) ** −exponent. Stepwise EM converges for exponents above 0.5, up to 1.

    Examples:
        >>> round(float(jaxem.PowerDecay(exponent=1.0)(2)), 3)
        0.25
    """

    exponent: Any = 0.7
    offset: Any = 2.0

    def check(self) -> None:
        check_number("exponent", self.exponent, lambda value: value >= 0, "at least 0")
        check_number("offset", self.offset, lambda value: value >= 1, "at least 1")

    def __call__(self, step: Array) -> Array:
        return as_floats(step + self.offset) ** -self.exponent


@pytree
class Cooling:
    """A temperature that falls from `start` to 1, by `factor` every `hold` steps.

    Examples:
        >>> [float(jaxem.Cooling(start=4.0, factor=0.5, hold=2)(step)) for step in range(7)]
        [4.0, 4.0, 2.0, 2.0, 1.0, 1.0, 1.0]
    """

    start: Any = 2.0
    factor: Any = 0.9
    hold: Any = 10

    def check(self) -> None:
        check_number("start", self.start, lambda value: value >= 1, "at least 1")
        check_number("factor", self.factor, lambda value: 0 < value < 1, "between 0 and 1")
        check_number("hold", self.hold, lambda value: value >= 1, "at least 1")

    def __call__(self, step: Array) -> Array:
        return jnp.maximum(self.start * self.factor ** as_floats(step // self.hold), 1)


@pytree
class Growth:
    """A count that grows from `start` by `rate` a step.

    Examples:
        >>> float(jaxem.Growth(start=10, rate=2)(5))
        20.0
    """

    start: Any = 1
    rate: Any = 1

    def check(self) -> None:
        check_number("start", self.start, lambda value: value >= 1, "at least 1")
        check_number("rate", self.rate, lambda value: value >= 0, "at least 0")

    def __call__(self, step: Array) -> Array:
        return as_floats(self.start + self.rate * step)


@pytree
class Constant:
    value: Any

    def __call__(self, step: Array) -> Any:
        return self.value


def as_schedule(name: str, value: Any, holds: Callable[[Any], Any], requirement: str) -> Schedule:
    """A number or a function of the step, as a pytree. Numbers stay leaves, and so change without recompiling."""
    schedule = value if callable(value) else Constant(value)
    if isinstance(value, PowerDecay | Cooling | Growth):
        value.check()
    elif not callable(value):
        check_number(name, value, holds, requirement)
    return jax.tree_util.Partial(schedule) if jax.tree_util.all_leaves([schedule]) else schedule
