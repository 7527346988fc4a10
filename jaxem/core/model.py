"""What the algorithms and the loop ask of a latent-variable model."""

import abc
import dataclasses
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxem.core.checks import check_type
from jaxem.core.expectation import Expectation
from jaxem.core.fixed import as_masks, nothing_fixed
from jaxem.core.ranking import Ranking
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.rules import Rule
from jaxem.core.status import Status
from jaxem.core.support import Support

NO_CLOSED_FORM = "has no closed-form M step. Leave out the algorithm, or use generalized_em."


@dataclasses.dataclass(frozen=True)
class Restrictions:
    """What one fit asks of a model, beyond its definition."""

    fixed: Any = dataclasses.field(default=None, kw_only=True, repr=False)
    """Masks of the parameters to leave as they are."""
    active: Any = dataclasses.field(default=None, kw_only=True, repr=False)
    """How many components may have weight. It is a leaf, so that one compiled program serves every number."""


class Model(Restrictions, abc.ABC):
    """A joint distribution p(x, z | params). Subclasses are pytrees: sizes are static and numbers are leaves."""

    if TYPE_CHECKING:  # A dataclass would take a property here for the default of its field.

        @property
        def n_components(self) -> int:
            """The number of values that the latent variable of a row or a step can take."""

    hard: bool = False
    """Whether the posterior is always certain, so that EM's steps are not smooth in the parameters."""

    sequential: bool = False
    """Whether each row is a sequence of steps."""

    compile_cost: float = 1
    """How dear a pass is to compile, beside a mixture's. The dearer, the fewer lengths sequences are padded to."""

    draws_lengths: bool = False
    """Whether the model ends its own sequences. If so, `sample` takes a count, and makes lists on the host."""

    @property
    def has_statistics(self) -> bool:
        """If not, an expectation holds only the value and the gradient of the ELBO at its own parameters."""
        return True

    @property
    def closed_form(self) -> bool:
        """Whether there is a `maximize`."""
        return self.has_statistics

    @property
    def has_bound(self) -> bool:
        """If not, q is known only by draws, and an expectation's bound lacks the entropy."""
        return True

    @property
    def has_likelihood(self) -> bool:
        """Whether the bound under the `Soft` rule is the log-likelihood."""
        return True

    # The ELBO and its two steps.

    @abc.abstractmethod
    def expect(self, params: Any, rows: Rows, rule: Rule, key: Array | None) -> tuple[Any, Array]:
        """Make one pass, and return its statistics and its bound."""

    @abc.abstractmethod
    def expected_log_joint(self, params: Any, q: Expectation) -> Array:
        """E_q[log p(x, z | params)]."""

    def on_trial(self, params: Any) -> Self:
        """This model, but such that `expected_log_joint` is exact at `params` for the expectations that it takes."""
        return self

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
        """The expected statistics of one row, or one step, drawn from the model itself."""

    @abc.abstractmethod
    def unconstrain(self, params: Any, reference: Any) -> Any:
        """Coordinates in which every point is valid, in the units that the parameters `reference` set."""

    @abc.abstractmethod
    def constrain(self, free: Any, reference: Any) -> Any:
        """The inverse of `unconstrain`. Fixed parameters are those of `reference`."""

    def perturbed(self, params: Any, key: Array, deviation: ArrayLike) -> Any:
        """With normal noise in each unconstrained coordinate."""
        free, rebuild = ravel_pytree(self.unconstrain(params, params))
        return self.constrain(rebuild(free + deviation * jax.random.normal(key, free.shape, free.dtype)), params)

    def nat(self, q: Expectation) -> Array | float:
        """How much of the objective counts as one nat."""
        return 1.0

    def reported(self, objective: Array) -> Array:
        """The objective as users know it."""
        return objective

    # Working on part of the model.

    def holding(self, params: Any, fixed: Any) -> Self:
        """This model, with the parameters that `fixed` names left out of every M step."""
        if fixed is None:
            return self
        masks = as_masks(params, fixed)
        self.check_fixed(masks)
        return dataclasses.replace(self, fixed=masks)

    def check_fixed(self, masks: Any) -> None:
        """Refuse masks under which the M step is not known."""

    def masks(self, params: Any) -> Any:
        return nothing_fixed(params) if self.fixed is None else self.fixed

    def alive(self) -> Any:
        """Which components may have weight."""
        return True if self.active is None else jnp.arange(self.n_components) < self.active

    def n_alive(self) -> Any:
        return self.n_components if self.active is None else self.active

    def rank(self, params: Any, rows: Rows, seed: Array | None = None) -> Ranking:
        """Each row's two best components or, with a `seed`, two draws from its posterior."""
        raise TypeError(f"{type(self).__name__} cannot rank its components, which sparse_em and lazy_em need.")

    def take(self, params: Any, components: Any) -> Any:
        """The parameters of `components`, in that order."""
        raise TypeError(f"{type(self).__name__} has no components to choose from.")

    def restrict(self, params: Any, components: Array) -> tuple["Model", Any, Array]:
        """The model of `components` alone, its parameters, and the log of their joint probability."""
        raise TypeError(f"sparse_em needs a Mixture, not {type(self).__name__}.")

    def reunite(self, statistics: Any, components: Array) -> Any:
        """Add up the statistics of restricted models, stacked along a leading axis as their `components` are."""
        raise TypeError(f"sparse_em needs a Mixture, not {type(self).__name__}.")

    def resized(self, n_components: int) -> Self:
        raise TypeError(f"{type(self).__name__} cannot change its number of components.")

    # Checking parameters and data.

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
        """About how many statistics a row or a step adds to: the measure of a model's size and of a pass's work."""

    def length_cost(self, lengths: np.ndarray) -> np.ndarray:
        """The work on sequences of these lengths, in units of `row_cost`. It refuses those that it cannot take."""
        return lengths

    def support(self) -> Support:
        return Support()

    def n_parameters(self, params: Any) -> int:
        raise TypeError(f"{type(self).__name__} has no likelihood for an information criterion to penalize.")

    # Starting and judging a fit. `points` are rows or, for sequences, single steps.

    def adapt(self, points: Block, survey: Survey) -> Self:
        """This model, with whatever it takes from the data as a whole, such as the units of the columns."""
        return self

    def clustering(self, n_columns: int) -> "Model | None":
        """A model of points whose `seed` can start this one. Without one, a fit starts from `random_start`."""
        return None

    def from_clusters(self, params: Any) -> Any:
        """A start, from parameters of `clustering`."""
        return params

    def to_clusters(self, params: Any) -> Any:
        return params

    def embed(self, x: Array) -> Array:
        """Points in coordinates whose Euclidean distances suit seeding."""
        return x

    def seed(self, points: Rows, block: Block) -> Any:
        """Sound parameters for points that all have labels. `block` holds them."""
        raise TypeError(f"{type(self).__name__} has no M step for labelled rows.")

    def random_start(self, points: Rows, block: Block, key: Array) -> Any:
        """As `seed`, but the labels are random, unless the user gave them."""
        raise TypeError(f"{type(self).__name__} needs starting parameters: pass them as init.")

    def collapsed(self, params: Any) -> ArrayLike:
        """Whether a component is at its variance floor."""
        return False

    def coincident(self, params: Any, points: Rows) -> ArrayLike:
        """Whether two components are all but equal."""
        return False

    def diagnose(self, params: Any, points: Rows) -> Array:
        """`COLLAPSED` or `COINCIDENT` if the parameters are, and otherwise `CONVERGED`."""
        flaw = jnp.where(self.coincident(params, points), Status.COINCIDENT, Status.CONVERGED)
        return jnp.where(self.collapsed(params), Status.COLLAPSED, flaw)

    def merit(self, params: Any, objective: Array) -> Array | None:
        """What ranks restarts, if anything does."""
        return objective

    # Using a fit.

    @abc.abstractmethod
    def log_prob(self, params: Any, rows: Rows) -> Array: ...

    @abc.abstractmethod
    def posterior(self, params: Any, rows: Rows, top: int | None) -> Any: ...

    @abc.abstractmethod
    def predict(self, params: Any, rows: Rows) -> Any: ...

    def predict_brackets(self, params: Any, rows: Rows) -> Any:
        raise TypeError(f"predict_brackets needs a PCFG, not {type(self).__name__}. Use predict.")

    def presented(self, question: str, answers: Any) -> Any:
        """What users get, from the answers of the method `question` for each step of their sequences."""
        return answers

    def impute(self, params: Any, rows: Rows) -> Array:
        """The rows, with a guess for every value. Only those for missing ones matter."""
        raise TypeError(f"{type(self).__name__} cannot impute missing values.")

    @abc.abstractmethod
    def sample(self, params: Any, key: Array, n: Any, covariates: Array | None) -> tuple[Any, Any]:
        """`n` is a count or, for sequences, says of each step whether it opens one."""


def check_model(model: Any, name: str = "model") -> None:
    check_type(name, model, Model, "a model such as jaxem.Mixture(jaxem.Gaussian(), 3)")
