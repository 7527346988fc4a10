"""Which values a model or a family can take."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core.numbers import largest_value


class Support:
    continuous: bool = True
    """If so, each component needs distinct rows, and each column a spread that the working precision resolves."""

    takes_gaps: bool = False
    takes_sparse: bool = False

    n_responses: int = 0
    """If not 0, the data is a pair (x, y), which is seen as one array whose last so many columns are y."""

    description: str = "a finite number"
    """What a value must be, for error messages."""

    def describe(self, column: int) -> str:
        return self.description

    def holds(self, x: Array) -> Array:
        """Whether each observed value can be scored."""
        return jnp.abs(x) <= largest_value()

    def admits(self, x: Array) -> Array:
        """Whether each value of (rows, columns) can be scored, where NaN is a missing one."""
        return self.holds(x) | jnp.isnan(x) if self.takes_gaps else self.holds(x)

    def gap_cost(self, n_gaps: np.ndarray) -> np.ndarray:
        """The cost of a row in a pass that allows for so many gaps, where a complete row costs 1."""
        return 1 + 0.6 * (n_gaps > 0)
