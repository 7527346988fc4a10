"""What the algorithms and the loop ask of a latent-variable model."""

import abc
from typing import TYPE_CHECKING, Any, Self

from jax import Array
from jax.typing import ArrayLike

from jaxem.core.expectation import Expectation
from jaxem.core.ranking import Ranking
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.rules import Rule
from jaxem.core.status import Status
from jaxem.core.support import Support


class Model(abc.ABC):
    """A joint distribution p(x, z | params). Subclasses are pytrees: sizes are static and numbers are leaves."""

    if TYPE_CHECKING:  # A dataclass would take a property here for the default of its field.

        @property
        def n_components(self) -> int:
            """The number of values that a row's latent variable can take."""

    hard: bool = False
    """Whether the posterior is always certain, so that EM's steps are not smooth in the parameters."""

    # The ELBO and its two steps.

    @abc.abstractmethod
    def expect(self, params: Any, rows: Rows, rule: Rule, key: Array | None) -> tuple[Any, Array]:
        """Make one pass, and return its statistics and its bound."""

    @abc.abstractmethod
    def expected_log_joint(self, params: Any, q: Expectation) -> Array:
        """E_q[log p(x, z | params)]."""

    def log_prior(self, params: Any) -> ArrayLike:
        return 0.0

    @abc.abstractmethod
    def maximize(self, q: Expectation) -> Any:
        """The parameters that maximize the ELBO."""

    def restate(self, q: Expectation, params: Any) -> Any:
        """The statistics of `q`, measured about `params`."""
        return q.statistics

    @abc.abstractmethod
    def implied_statistics(self, params: Any) -> Any:
        """The expected statistics of one row drawn from the model itself."""

    @abc.abstractmethod
    def unconstrain(self, params: Any, reference: Any) -> Any:
        """Coordinates in which every point is valid, in the units that the parameters `reference` set."""

    @abc.abstractmethod
    def constrain(self, free: Any, reference: Any) -> Any:
        """The inverse of `unconstrain`."""

    def nat(self, q: Expectation) -> Array | float:
        """How much of the objective counts as one nat."""
        return 1.0

    def reported(self, objective: Array) -> Array:
        """The objective as users know it."""
        return objective

    # Working on part of the model.

    def rank(self, params: Any, rows: Rows, seed: Array | None = None) -> Ranking:
        """Each row's two best components or, with a `seed`, two draws from its posterior."""
        raise TypeError(f"{type(self).__name__} cannot rank its components, which sparse_em and lazy_em need.")

    def restrict(self, params: Any, components: Array) -> tuple["Model", Any, Array]:
        """The model of `components` alone, its parameters, and the log of their joint probability."""
        raise TypeError(f"sparse_em needs a Mixture, not {type(self).__name__}.")

    def reunite(self, statistics: Any, components: Array) -> Any:
        """Add up the statistics of restricted models, stacked along a leading axis as their `components` are."""
        raise TypeError(f"sparse_em needs a Mixture, not {type(self).__name__}.")

    def resized(self, n_components: int) -> Self:
        raise TypeError(f"{type(self).__name__} cannot change its number of components.")

    # Starting and judging a fit.

    @abc.abstractmethod
    def check_shapes(self, params: Any, n_columns: int | None) -> Any:
        """Refuse parameters of the wrong type or shape; return them as arrays in the working precision."""

    def canonical(self, params: Any) -> Any:
        """The same parameters, stored as a fit stores them."""
        return params

    @abc.abstractmethod
    def faults(self, params: Any) -> dict[str, Array]:
        """For each way in which the values of `params` can be invalid, a message and where it applies."""

    @abc.abstractmethod
    def row_cost(self, n_columns: int) -> int:
        """About how many statistics one row adds to: the measure of a model's size and of a pass's work."""

    def support(self) -> Support:
        return Support()

    def n_parameters(self, params: Any) -> int:
        raise TypeError(f"{type(self).__name__} has no likelihood for an information criterion to penalize.")

    def adapt(self, sample: Block, survey: Survey) -> Self:
        """This model, with whatever it takes from the data as a whole, such as the units of the columns."""
        return self

    def embed(self, x: Array) -> Array:
        """Rows as points whose Euclidean distances suit seeding."""
        return x

    @abc.abstractmethod
    def seed(self, sample: Rows, block: Block) -> Any:
        """Sound parameters for rows that all have labels. `block` holds the rows of `sample`."""

    def diagnose(self, params: Any, sample: Rows) -> ArrayLike:
        """`COLLAPSED` or `COINCIDENT` if the parameters are, and otherwise `CONVERGED`."""
        return Status.CONVERGED

    # Using a fit.

    @abc.abstractmethod
    def log_prob(self, params: Any, rows: Rows) -> Array: ...

    @abc.abstractmethod
    def posterior(self, params: Any, rows: Rows, top: int | None) -> Any: ...

    @abc.abstractmethod
    def predict(self, params: Any, rows: Rows) -> Array: ...

    @abc.abstractmethod
    def sample(self, params: Any, key: Array, n: int) -> tuple[Array, Array]: ...
