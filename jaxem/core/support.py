"""Which values a model or a family can take."""

import jax.numpy as jnp
from jax import Array

from jaxem.core.numbers import largest_value


class Support:
    continuous: bool = True
    """If so, each component needs distinct rows, and each column a spread that the working precision resolves."""

    description: str = "a finite number"
    """What a value must be, for error messages."""

    def admits(self, x: Array) -> Array:
        """Whether each value can be scored. NaN, a missing value, cannot unless a subclass says so."""
        return jnp.abs(x) <= largest_value()
