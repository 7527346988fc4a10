"""M rules: how an expectation becomes the next parameters."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.algorithm import Info
from jaxem.core.checks import check_count
from jaxem.core.expectation import Expectation, elbo
from jaxem.core.model import NO_CLOSED_FORM, Model
from jaxem.core.numbers import as_floats, divide, epsilon
from jaxem.core.trees import pytree, static

MAX_HALVINGS = 24


class Maximizer(abc.ABC):
    def init(self, model: Model, params: Any) -> Any:
        return None

    @abc.abstractmethod
    def update(self, model: Model, state: Any, q: Expectation, safeguard: bool) -> tuple[Any, Any]:
        """The next parameters and state. With `safeguard`, they must not lower the ELBO."""

    def vetted(self, state: Any, params: Any, info: Info) -> tuple[Any, Info]:
        """What to report of the step that gave `params` and `state`."""
        return params, info


@pytree
class ClosedForm(Maximizer):
    """The model's own maximum."""

    def init(self, model: Model, params: Any) -> None:
        if not model.closed_form:
            raise ValueError(f"This {type(model).__name__} {NO_CLOSED_FORM}")

    def update(self, model: Model, state: None, q: Expectation, safeguard: bool) -> tuple[Any, None]:
        return model.maximize(q), None


class Trial(NamedTuple):
    """A step that only the next pass can judge, from the last parameters that a pass has vouched for."""

    params: Any
    objective: Array
    step: Any
    promise: Array
    """What the step would gain if the objective were linear."""


class GradientState(NamedTuple):
    reference: Any
    """The starting parameters. They set the units of `free`, so that a learning rate suits data of any scale."""
    free: Any
    optimizer: Any
    trial: Trial | None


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
        optimizer = trees.strongly_typed(self.optimizer.init(free))
        if model.has_statistics:
            return GradientState(params, free, optimizer, None)
        if self.steps > 1 or any("linesearch" in name for path, _ in trees.named_leaves(optimizer) for name in path):
            raise ValueError(
                "A pass gives this model's ELBO only at one point, so it takes one step a pass, and no line search. "
                "For L-BFGS, use optax.lbfgs(linesearch=None)."
            )
        return GradientState(params, free, optimizer, Trial(params, as_floats(-jnp.inf), free, as_floats(0)))

    def update(self, model: Model, state: GradientState, q: Expectation, safeguard: bool) -> tuple[Any, GradientState]:
        import optax  # Only those who have made an optimizer pay for the import.

        unit = q.weight * model.nat(q)
        noise = 64 * epsilon() * (jnp.abs(q.bound) + q.weight)

        def loss(free: Any) -> Array:
            # Without its constant, the bound keeps more digits for a line search.
            bound = elbo(model, model.constrain(free, state.reference), q._replace(bound=jnp.zeros_like(q.bound)))
            return -divide(bound, unit)

        def descend(_: Array, state: GradientState) -> GradientState:
            value, gradient = jax.value_and_grad(loss)(state.free)
            step, optimizer = optax.with_extra_args_support(self.optimizer).update(
                gradient, state.optimizer, state.free, value=value, grad=gradient, value_fn=loss
            )
            trial = None
            if safeguard and model.has_statistics:
                step = _shorten(loss, state.free, step, value, gradient, divide(noise, unit))
            elif safeguard:
                promise = -trees.dot(gradient, step) * unit
                step = trees.scale(step, jnp.sign(promise))
                trial = Trial(q.params, elbo(model, q.params, q), step, jnp.abs(promise))
            return GradientState(state.reference, trees.add(state.free, step), optimizer, trial)

        before = state.trial if safeguard else None
        if before is None:
            moved = lax.fori_loop(0, self.steps, descend, state._replace(trial=None))._replace(trial=state.trial)
        else:
            moved, half = descend(jnp.int32(0), state), trees.scale(before.step, 0.5)
            assert moved.trial is not None
            sound = trees.all_finite(moved.trial) & (moved.trial.objective >= before.objective - noise / 16)
            shorter = before._replace(step=half, promise=before.promise / 2)
            retreat = state._replace(free=trees.subtract(state.free, half), trial=shorter)
            moved = trees.select(sound | jnp.isneginf(before.objective), moved, retreat)
        return model.constrain(moved.free, state.reference), moved

    def vetted(self, state: GradientState, params: Any, info: Info) -> tuple[Any, Info]:
        if state.trial is None:
            return params, info
        return state.trial.params, info._replace(objective=state.trial.objective, remaining=state.trial.promise)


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
