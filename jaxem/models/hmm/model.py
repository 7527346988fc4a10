"""The hidden Markov model."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxem.core import numbers, trees
from jaxem.core.checks import check_count, check_prior, check_shape, check_type
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.core.ranking import best_few
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.rules import Hard, Rule, Soft
from jaxem.core.simplex import Simplex, expected_log, invalid
from jaxem.core.trees import internal, pytree, static
from jaxem.families.family import Family, check_family
from jaxem.families.priors import DirichletPrior, pseudocounts
from jaxem.models.hmm import markov
from jaxem.models.hmm.passes import HMMParams, HMMStatistics, Pass, too_rare
from jaxem.models.hmm.scaled import floor
from jaxem.models.mixture import COINCIDENT_COSINE, Mixture, MixtureParams

STICKINESS = 0.5
"""How often a start from clusters stays in its state, beyond chance."""


@pytree
class HMM(Model):
    """A Markov chain over `n_states` members of `family`, each step emitted by its state. It has `HMMParams`.

    Its data is one array of (steps, columns), a list of them, or `Sequences`. Batch EM on it is Baum-Welch, hard EM is
    Viterbi training, and `predict` gives the most probable path.

    `prior` is a `DirichletPrior` on each row of the transitions and, unless it is a matrix, on the first state.

    Examples:
        >>> counts = [1, 0, 2, 1, 9, 12, 10, 11, 0, 1, 2, 1]
        >>> model = jaxem.HMM(jaxem.Poisson(), 2)
        >>> start = jaxem.HMMParams([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], jaxem.PoissonParams([[1.0], [10.0]]))
        >>> jaxem.predict(model, start, counts).tolist()
        [0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0]
    """

    family: Family
    n_states: int = static()
    prior: DirichletPrior | None = None
    floored: bool | None = internal(is_static=True)
    """Whether a fit knows that no transition will be too rare to scale, and so compiles only the fast recursions."""

    sequential = True

    def __post_init__(self) -> None:
        check_count("n_states", self.n_states)
        check_family(self.family)
        check_prior(self, DirichletPrior)

    @property
    def n_components(self) -> int:
        return self.n_states

    @property
    def has_statistics(self) -> bool:
        return self.family.has_statistics

    def expect(self, params: HMMParams, rows: Rows, rule: Rule, key: Array | None) -> tuple[HMMStatistics, Array]:
        sweep = self._pass(params, rows, rule, key)
        return rows.sum(sweep.expect, sweep.width)

    def expected_log_joint(self, params: HMMParams, q: Expectation) -> Array:
        initial, transitions, emissions = self.restate(q, params)
        path = expected_log(initial, params.initial) + expected_log(transitions, params.transitions)
        return path + self.family.expected_log_prob(params.emissions, emissions)

    def on_trial(self, params: HMMParams) -> Self:
        return dataclasses.replace(self, family=self.family.on_trial(params.emissions))

    def log_prior(self, params: HMMParams) -> ArrayLike:
        of_path = 0.0 if self.prior is None else sum(map(expected_log, self._pseudocounts(params), params[:2]))
        return of_path + self.family.log_prior(params.emissions)

    def maximize(self, q: Expectation) -> HMMParams:
        old, fixed = q.params.emissions, self.masks(q.params).emissions
        initial, transitions = map(
            Simplex.maximize, self._simplices(q.params), q.statistics[:2], self._pseudocounts(q.params)
        )
        return HMMParams(
            initial, transitions, self.family.hold(fixed, old, self.family.maximize(old, q.statistics.emissions, fixed))
        )

    def restate(self, q: Expectation, params: HMMParams) -> HMMStatistics:
        emissions = self.family.restate(q.statistics.emissions, q.params.emissions, params.emissions)
        return q.statistics._replace(emissions=emissions)

    def implied_statistics(self, params: HMMParams) -> HMMStatistics:
        # The model does not say how often a step is the first of its sequence.
        shares = self.to_clusters(params).weights
        emissions = self.family.implied_statistics(params.emissions, shares)
        return HMMStatistics(jnp.zeros_like(shares), shares[:, None] * params.transitions, emissions)

    def unconstrain(self, params: HMMParams, reference: HMMParams) -> tuple[Any, ...]:
        logits = map(numbers.log_ratio, params[:2], reference[:2])
        return *logits, self.family.unconstrain(params.emissions, reference.emissions)

    def constrain(self, free: tuple[Any, ...], reference: HMMParams) -> HMMParams:
        old, fixed = reference.emissions, self.masks(reference).emissions
        initial, transitions = map(Simplex.constrain, self._simplices(reference), free[:2])
        return HMMParams(initial, transitions, self.family.hold(fixed, old, self.family.constrain(free[2], old)))

    def holding(self, params: HMMParams, fixed: Any) -> Self:
        held = super().holding(params, fixed)
        if not self.floored:
            return held
        known = held.masks(params).transitions is None and not trees.is_traced(params.transitions)
        return dataclasses.replace(held, floored=known and not too_rare(np.asarray(params.transitions), np.True_))

    def check_fixed(self, masks: HMMParams) -> None:
        self.family.check_fixed(masks.emissions)

    def take(self, params: HMMParams, components: Any) -> HMMParams:
        transitions = params.transitions[components][:, components]
        return HMMParams(params.initial[components], transitions, self.family.take(params.emissions, components))

    def resized(self, n_components: int) -> Self:
        return dataclasses.replace(self, n_states=n_components, prior=None, fixed=None)

    def check_shapes(self, params: Any, n_columns: int | None) -> HMMParams:
        check_type("The parameters", params, HMMParams, "HMMParams(initial, transitions, emissions)")
        check_shape("initial", params.initial, (self.n_states,), f"{self.n_states} states")
        check_shape("transitions", params.transitions, (self.n_states,) * 2, f"{self.n_states} states")
        initial, transitions = (jnp.asarray(each, numbers.float_type()) for each in params[:2])
        return HMMParams(initial, transitions, self.family.check_shapes(params.emissions, self.n_states, n_columns))

    def canonical(self, params: HMMParams) -> HMMParams:
        return params._replace(emissions=self.family.canonical(params.emissions))

    def faults(self, params: HMMParams) -> dict[str, Array]:
        return {
            "initial must hold probabilities that sum to 1.": invalid(params.initial),
            "Row {} of transitions must hold probabilities that sum to 1.": invalid(params.transitions),
            **self.family.faults(params.emissions),
        }

    def row_cost(self, n_columns: int) -> int:
        return self.n_states * (self.n_states + self.family.row_cost(n_columns))

    def support(self) -> Family:
        return self.family

    def n_parameters(self, params: HMMParams) -> Any:
        """Probabilities of exactly 0 are the model's structure, and do not count."""
        possible = jnp.count_nonzero(params.initial) + jnp.count_nonzero(params.transitions)
        return possible - (1 + self.n_states) + self.family.n_parameters(params.emissions)

    def adapt(self, points: Block, survey: Survey) -> Self:
        return dataclasses.replace(self, family=self.family.adapt(points, survey), floored=True)

    def clustering(self, n_columns: int) -> Model | None:
        return self._mixture().clustering(n_columns)

    def from_clusters(self, params: MixtureParams) -> HMMParams:
        return self._start(params.weights, STICKINESS, params.components)

    def to_clusters(self, params: HMMParams) -> MixtureParams:
        return MixtureParams(markov.occupancy(params.initial, params.transitions), params.emissions)

    def random_start(self, points: Rows, block: Block, key: Array) -> HMMParams:
        uniform = numbers.as_floats(self._alive() / self.n_alive())
        if not self.has_statistics:
            return self._start(uniform, STICKINESS, self._mixture().random_start(points, block, key).components)
        # Random labels would tie each rare symbol to one state for good, so all states start from the pooled steps.
        pooled = Mixture(family=self.family, n_components=1).seed(
            points, block._replace(labels=jnp.zeros_like(block.numbers))
        )
        emissions = self.family.take(pooled.components, np.zeros(self.n_states, int))
        return self.perturbed(self._start(uniform, 0.0, emissions), key, 1.0)

    def collapsed(self, params: HMMParams) -> Array:
        return self.family.collapsed(params.emissions)

    def coincident(self, params: HMMParams, points: Rows) -> Array:
        # States that emit nearly alike are still told apart over a run of steps, if they lead to different places.
        overlap = jnp.minimum(params.transitions[:, None], params.transitions[None]).sum(2)
        alike = 1 - self._mixture().likeness(self.to_clusters(params), points) <= (1 - COINCIDENT_COSINE) * overlap
        # With forbidden transitions, a state is also known by its place in the chain.
        return jnp.triu(alike, 1).any() & ~too_rare(params.transitions, self._alive())

    def log_prob(self, params: HMMParams, rows: Rows) -> Array:
        sweep = self._pass(params, rows)
        return rows.map(sweep.bounds, sweep.width)

    def posterior(self, params: HMMParams, rows: Rows, top: int | None) -> Any:
        sweep = self._pass(params, rows)
        return rows.map(lambda block: best_few(sweep.marginals(block), top), sweep.width)

    def predict(self, params: HMMParams, rows: Rows) -> Array:
        sweep = self._pass(params, rows, Hard())
        return rows.map(lambda block: sweep.marginals(block).argmax(2).astype(jnp.int32), sweep.width)

    def impute(self, params: HMMParams, rows: Rows) -> Array:
        sweep = self._pass(params, rows)
        return rows.map(sweep.impute, sweep.width)

    def sample(self, params: HMMParams, key: Array, n: Array, covariates: Array | None) -> tuple[Array, Array]:
        path_key, step_key = jax.random.split(key)
        states = markov.walk(params.initial, params.transitions, path_key, n)
        return self.family.sample(params.emissions, step_key, states, covariates), states

    def _pass(self, params: HMMParams, rows: Rows, rule: Rule = Soft(), key: Array | None = None) -> Pass:
        return Pass(self.family, params, self._alive(), bool(self.floored), rows, rule, key)

    def _mixture(self) -> Mixture:
        """The model of single steps."""
        return Mixture(family=self.family, n_components=self.n_states, active=self.active)

    def _alive(self) -> Array:
        return jnp.broadcast_to(self.alive(), self.n_states)

    def _start(self, shares: Array, stickiness: float, emissions: Any) -> HMMParams:
        transitions = stickiness * jnp.eye(self.n_states, dtype=shares.dtype) + (1 - stickiness) * shares[None]
        initial = Simplex(shares, None, self._alive(), floor()).settle(shares)
        return HMMParams(
            initial, Simplex(transitions, None, self._alive()[None], floor()).settle(transitions), emissions
        )

    def _simplices(self, params: HMMParams) -> list[Simplex]:
        """The floor keeps a probability that has become small from being taken for a zero of the structure."""
        return [
            Simplex(old, fixed, old > 0, floor()) for old, fixed in zip(params[:2], self.masks(params)[:2], strict=True)
        ]

    def _pseudocounts(self, params: HMMParams) -> list[Array]:
        priors = None if self.prior is None or np.ndim(self.prior.concentration) == 2 else self.prior, self.prior
        return [pseudocounts(prior, each) * (each > 0) for prior, each in zip(priors, params[:2], strict=True)]
