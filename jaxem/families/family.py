"""What a model asks of the distribution that its components emit."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.rows import Block, Survey
from jaxem.core.support import Support
from jaxem.kernels.products import contract_rows

T = TypeVar("T")


class Form(NamedTuple):
    """One way to compute a pass, with everything that depends on the parameters alone worked out beforehand."""

    read: Callable[[Array], tuple[Array, Callable[[Array], Any]]]
    """From a block's rows: their log joints (components, rows), and a function from responsibilities to sums."""
    finish: Callable[[Any], Any]
    """From the sums over all blocks, the statistics."""
    width: int
    """The floats that `read` holds per row."""


def linear_form(
    features: Callable[[Array], Array],
    coefficients: Array,
    constant: Array | None,
    finish: Callable[[Array, Array], Any],
) -> Form:
    """The pass of an exponential family: one product for the log joints, and one for the sums of the features.

    `features` gives (rows, features), and `coefficients` is (components, features). `finish` takes the components'
    counts and those sums. Without a `constant`, the first feature must be 1, and then serves for it and for the counts.
    """
    # A CPU repacks the second operand of a product, so that should be the smaller one.
    wide = coefficients.shape[1] > 1.5 * coefficients.shape[0] and constant is None

    def read(x: Array) -> tuple[Array, Callable[[Array], Any]]:
        values = features(x)
        scores = contract_rows("kf,nf->kn", coefficients, values)

        def collect(responsibilities: Array) -> tuple[Array | None, Array]:
            if wide:  # The barrier keeps XLA from swapping the operands back, to save the transpose.
                return None, lax.optimization_barrier(contract_rows("nf,kn->fk", values, responsibilities))
            count = None if constant is None else responsibilities.sum(1)
            return count, contract_rows("kn,nf->kf", responsibilities, values)

        return scores if constant is None else scores + constant[:, None], collect

    def total(sums: tuple[Array | None, Array]) -> Any:
        count, totals = sums[0], sums[1].T if wide else sums[1]
        return finish(totals[:, 0] if count is None else count, totals)

    return Form(read, total, sum(coefficients.shape))


class Family(Support, abc.ABC):
    """The distributions of all components at once. Its statistics have a field `counts`, of shape (components,).

    Methods that share a name with one of `Model` do the components' part of that job.
    """

    @abc.abstractmethod
    def with_form(self, params: Any, log_weights: Array, load: float, use: Callable[[Form], T]) -> T:
        """Call `use` on the fastest form that is accurate at these parameters.

        The form adds the finite `log_weights` to its log-densities, where it can do so for free.
        """

    @abc.abstractmethod
    def expected_log_prob(self, params: Any, statistics: Any) -> Array:
        """The sum over rows and components, from statistics measured about `params`."""

    @abc.abstractmethod
    def maximize(self, params: Any, statistics: Any) -> Any:
        """The best parameters, from statistics measured about `params`. A component without rows stays as it is."""

    def restate(self, statistics: Any, old: Any, new: Any) -> Any:
        return statistics

    @abc.abstractmethod
    def implied_statistics(self, params: Any, count: Array) -> Any:
        """The expected statistics of `count` draws from each component."""

    @abc.abstractmethod
    def unconstrain(self, params: Any, reference: Any) -> Any: ...

    @abc.abstractmethod
    def constrain(self, free: Any, reference: Any) -> Any: ...

    def take(self, params: Any, components: Array) -> Any:
        return trees.take(params, components)

    def reunite(self, statistics: Any, components: Array, n_components: int) -> Any:
        def add_up(parts: Array) -> Array:
            return jnp.zeros((n_components, *parts.shape[2:]), parts.dtype).at[components].add(parts)

        return jax.tree.map(add_up, statistics)

    @abc.abstractmethod
    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> Any: ...

    def canonical(self, params: Any) -> Any:
        return params

    @abc.abstractmethod
    def faults(self, params: Any) -> dict[str, Array]: ...

    @abc.abstractmethod
    def row_cost(self, n_columns: int) -> int: ...

    @abc.abstractmethod
    def n_parameters(self, params: Any) -> int: ...

    def adapt(self, sample: Block, survey: Survey) -> Self:
        return self

    def embed(self, x: Array) -> Array:
        return x

    @abc.abstractmethod
    def rough(self, block: Block, n_components: int) -> Any:
        """Sound parameters near those of the labelled rows of `block`, for a first E step to measure them about."""

    def collapsed(self, params: Any) -> Array:
        """Whether any component is at its variance floor in a direction in which the data varies."""
        return jnp.asarray(False)

    @abc.abstractmethod
    def sample(self, params: Any, key: Array, components: Array) -> Array:
        """One row from each of `components`."""
