"""M rules: how an expectation becomes the next parameters."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.checks import check_count
from jaxem.core.expectation import Expectation, elbo
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats, divide, epsilon
from jaxem.core.trees import pytree, static

MAX_HALVINGS = 24


class Maximizer(abc.ABC):
    def init(self, model: Model, params: Any) -> Any:
        return None

    @abc.abstractmethod
    def update(self, model: Model, state: Any, q: Expectation, safeguard: bool) -> tuple[Any, Any]:
        """The next parameters and state. With `safeguard`, they must not lower the ELBO."""


@pytree
class ClosedForm(Maximizer):
    """The model's own maximum."""

    def update(self, model: Model, state: None, q: Expectation, safeguard: bool) -> tuple[Any, None]:
        return model.maximize(q), None


class GradientState(NamedTuple):
    reference: Any
    """The starting parameters. They set the units of `free`, so that a learning rate suits data of any scale."""
    free: Any
    optimizer: Any


@pytree
class Gradient(Maximizer):
    """`steps` steps of an optax optimizer on minus the ELBO per row."""

    optimizer: Any = static()
    steps: int = static(default=1)

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        if not (hasattr(self.optimizer, "init") and hasattr(self.optimizer, "update")):
            raise TypeError(f"optimizer must be an optax optimizer such as optax.adam(1e-2), not {self.optimizer!r}.")

    def init(self, model: Model, params: Any) -> GradientState:
        free = model.unconstrain(params, params)
        return GradientState(params, free, trees.strongly_typed(self.optimizer.init(free)))

    def update(self, model: Model, state: GradientState, q: Expectation, safeguard: bool) -> tuple[Any, GradientState]:
        import optax  # Only those who have made an optimizer pay for the import.

        def loss(free: Any) -> Array:
            # Without its constant, the bound keeps more digits for a line search.
            bound = elbo(model, model.constrain(free, state.reference), q._replace(bound=jnp.zeros_like(q.bound)))
            return -divide(bound, q.weight * model.nat(q))

        def descend(_: Array, state: GradientState) -> GradientState:
            value, gradient = jax.value_and_grad(loss)(state.free)
            step, optimizer = optax.with_extra_args_support(self.optimizer).update(
                gradient, state.optimizer, state.free, value=value, grad=gradient, value_fn=loss
            )
            if safeguard:
                noise = 64 * epsilon() * divide(jnp.abs(q.bound) + q.weight, q.weight * model.nat(q))
                step = _shorten(loss, state.free, step, value, gradient, noise)
            return state._replace(free=trees.add(state.free, step), optimizer=optimizer)

        state = lax.fori_loop(0, self.steps, descend, state)
        return model.constrain(state.free, state.reference), state


def _shorten(loss: Callable[[Any], Array], free: Any, step: Any, value: Array, gradient: Any, noise: Array) -> Any:
    """Halve `step` until it does not raise `loss`, or give it up."""

    def rises(length: Array) -> Array:
        new_value, new_gradient = jax.value_and_grad(loss)(trees.add(free, trees.scale(step, length)))
        # A change too small for the difference of two values to show is still plain in the mean of their slopes.
        by_slopes = trees.dot(trees.add(gradient, new_gradient), step)
        return ~(jnp.where(jnp.abs(new_value - value) <= noise, by_slopes, new_value - value) <= 0)

    def halve(length: Array) -> Array:
        return jnp.where(length > 2.0**-MAX_HALVINGS, length / 2, 0)

    length = lax.while_loop(lambda length: (length > 0) & rises(length), halve, as_floats(1))
    return trees.select(length > 0, trees.scale(step, length), trees.zeros_like(step))
