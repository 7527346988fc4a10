"""What a model asks of the distribution that its components emit."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxem.core import trees
from jaxem.core.checks import check_type
from jaxem.core.fixed import hold, require_whole
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.support import Support
from jaxem.kernels.fused import Expansion, Features, Linear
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
    expand: Callable[[], Expansion] | None = None
    """The same pass for the fused kernel, if the log joints are linear in features of a row."""


def linear_form(
    features: Callable[[Array], Array],
    coefficients: Array,
    constant: Array | None,
    finish: Callable[[Array, Array], Any],
    on_chip: Features | None = None,
    center: Array | None = None,
) -> Form:
    """The pass of an exponential family: one product for the log joints, and one for the sums of the features.

    `features` gives (rows, features), and `coefficients` is (components, features). `finish` takes the components'
    counts and those sums. Without a `constant`, the first feature must be 1, and then serves for it and for the counts.
    `on_chip` gives the same features of x − `center`, with the 1, in terms that the fused kernel can build itself.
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

    def expand() -> Expansion:
        if constant is None:
            return Expansion(on_chip or features, center, coefficients, lambda sums: finish(sums[:, 0], sums))
        both = jnp.concatenate([constant[:, None], coefficients], axis=1)
        every = on_chip or (lambda x: Linear()(features(x)))
        return Expansion(every, center, both, lambda sums: finish(sums[:, 0], sums[:, 1:]))

    return Form(read, total, sum(coefficients.shape), expand)


def lookup_form(
    entries: Callable[[Array], tuple[Array, Array]],
    coefficients: Array,
    constant: Array,
    finish: Callable[[Array, Array], Any],
    n_entries: int,
) -> Form:
    """`linear_form` for features that are nearly all 0. `entries` gives the others' positions and values, by row."""
    by_feature = coefficients.T

    def read(x: Array) -> tuple[Array, Callable[[Array], Any]]:
        positions, values = entries(x)
        scores = (by_feature.at[positions].get(mode="clip") * values[:, :, None]).sum(1).T

        def collect(responsibilities: Array) -> tuple[Array, Array]:
            shares = responsibilities.T[:, None, :] * values[:, :, None]
            return responsibilities.sum(1), jnp.zeros_like(by_feature).at[positions].add(shares, mode="clip")

        return scores + constant[:, None], collect

    return Form(read, lambda sums: finish(sums[0], sums[1].T), len(constant) * (1 + n_entries))


class Family(Support, abc.ABC):
    """The distributions of all components at once. Its statistics have a field `counts`, of shape (components,).

    Methods that share a name with one of `Model` do the components' part of that job.
    """

    has_statistics: bool = True

    @abc.abstractmethod
    def with_form(self, params: Any, log_weights: Array, rows: Rows, use: Callable[[Form], T]) -> T:
        """Call `use` on the fastest form that is accurate for `rows` at these parameters.

        The form adds the finite `log_weights` to its log-densities, where it can do so for free.
        """

    @abc.abstractmethod
    def expected_log_prob(self, params: Any, statistics: Any) -> Array:
        """The sum over rows and components, from statistics measured about `params`."""

    def on_trial(self, params: Any) -> Self:
        return self

    def log_prior(self, params: Any) -> ArrayLike:
        return 0.0

    @abc.abstractmethod
    def maximize(self, params: Any, statistics: Any, fixed: Any) -> Any:
        """The best parameters, from statistics measured about `params`, given those that the masks `fixed` hold.

        A component without rows stays as it is. `hold` is applied afterwards.
        """

    def hold(self, fixed: Any, old: Any, new: Any) -> Any:
        return hold(fixed, old, new)

    def check_fixed(self, fixed: Any) -> None:
        for path, mask in trees.named_leaves(fixed):
            require_whole(".".join(path), mask)

    def restate(self, statistics: Any, old: Any, new: Any) -> Any:
        return statistics

    @abc.abstractmethod
    def implied_statistics(self, params: Any, count: Array) -> Any:
        """The expected statistics of `count` draws from each component."""

    @abc.abstractmethod
    def unconstrain(self, params: Any, reference: Any) -> Any: ...

    @abc.abstractmethod
    def constrain(self, free: Any, reference: Any) -> Any: ...

    def take(self, params: Any, components: Any) -> Any:
        return trees.take(params, components)

    def reunite(self, statistics: Any, components: Array, n_components: int) -> Any:
        def add_up(parts: Array) -> Array:
            return jnp.zeros((n_components, *parts.shape[2:]), parts.dtype).at[components].add(parts)

        return jax.tree.map(add_up, statistics)

    @abc.abstractmethod
    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> Any: ...

    def canonical(self, params: Any) -> Any:
        return params

    def faults(self, params: Any) -> dict[str, Array]:
        finite = [jnp.isfinite(leaf).reshape(len(leaf), -1).all(1) for leaf in jax.tree.leaves(params)]
        return {"The parameters of component {} are not finite.": ~jnp.stack(finite).all(0)}

    @abc.abstractmethod
    def row_cost(self, n_columns: int) -> int: ...

    def n_parameters(self, params: Any) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(params))

    def adapt(self, points: Block, survey: Survey) -> Self:
        return self

    def clusters(self, n_columns: int) -> bool:
        """Whether a mixture of it can be identified, and seeded from labels."""
        return True

    def embed(self, x: Array) -> Array:
        return x

    @abc.abstractmethod
    def rough(self, block: Block, n_components: int, key: Array) -> Any:
        """Sound parameters near those of the labelled, complete rows of `block`, for a first E step to start from."""

    def collapsed(self, params: Any) -> Array:
        """Whether any component is at its variance floor in a direction in which the data varies."""
        return jnp.asarray(False)

    def impute(self, params: Any, x: Array, responsibilities: Array, n_gaps: int) -> Array:
        """The conditional mean of each missing value in `x`, which has at most `n_gaps` in a row."""
        return x

    @abc.abstractmethod
    def sample(self, params: Any, key: Array, components: Array, covariates: Array | None) -> Array:
        """One row from each of `components`."""


def check_family(family: Any) -> None:
    if isinstance(family, type | str):  # Not any other object: JAX rebuilds pytrees around placeholders.
        check_type("family", family, Family, "a family such as jaxem.Gaussian()")
