"""Finite mixtures."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxem.core import hashing, numbers, trees
from jaxem.core.checks import check_count, check_prior, check_shape, check_type
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.core.ranking import Ranking, best_few, rank
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.rules import Hard, Rule, argmax, given_labels, softmax
from jaxem.core.simplex import Simplex, expected_log
from jaxem.core.trees import pytree, static
from jaxem.families.family import Family, Form, check_family
from jaxem.families.priors import DirichletPrior, pseudocounts
from jaxem.kernels.fused import fused_or
from jaxem.kernels.products import contract_rows
from jaxem.kernels.reductions import fill_by_group

COINCIDENT_COSINE = 0.97
"""Between the responsibilities of two components. Two Gaussians reach it a quarter of a deviation apart."""


class MixtureParams(NamedTuple):
    weights: Array
    """(components,), summing to 1."""
    components: Any
    """The family's parameters, such as `GaussianParams`."""


@pytree
class Mixture(Model):
    """Each row comes from one of `n_components` members of `family`. Its parameters are `MixtureParams`.

    `prior` is a `DirichletPrior` on the weights.

    Examples:
        >>> model = jaxem.Mixture(jaxem.Gaussian("full"), 8)
    """

    family: Family
    n_components: int = static()
    prior: DirichletPrior | None = None

    def __post_init__(self) -> None:
        check_count("n_components", self.n_components)
        check_family(self.family)
        check_prior(self, DirichletPrior)

    @property
    def has_statistics(self) -> bool:
        return self.family.has_statistics

    def expect(self, params: MixtureParams, rows: Rows, rule: Rule, key: Array | None) -> tuple[Any, Array]:
        def sweep(form: Form) -> tuple[Any, Array]:
            def sums(block: Block) -> tuple[Any, Array]:
                scores, collect = form.read(block.x)
                responsibilities, bounds = rule.weigh(given_labels(scores, block.labels), block.numbers, key)
                return collect(responsibilities * block.weights[None]), jnp.sum(block.weights * bounds)

            def plain() -> tuple[Any, Array]:
                total, bound = rows.sum(sums, form.width)
                return form.finish(total), bound

            return fused_or(plain, form.expand, rows, rule)

        return self._with_form(params, rows, sweep)

    def expected_log_joint(self, params: MixtureParams, q: Expectation) -> Array:
        choices = expected_log(q.statistics.counts, params.weights)
        return choices + self.family.expected_log_prob(params.components, self.restate(q, params))

    def on_trial(self, params: MixtureParams) -> Self:
        return dataclasses.replace(self, family=self.family.on_trial(params.components))

    def log_prior(self, params: MixtureParams) -> ArrayLike:
        of_weights = 0.0 if self.prior is None else expected_log(self._pseudocounts(params), params.weights)
        return of_weights + self.family.log_prior(params.components)

    def maximize(self, q: Expectation) -> MixtureParams:
        old, fixed = q.params.components, self.masks(q.params).components
        weights = self._simplex(q.params).maximize(q.statistics.counts, self._pseudocounts(q.params))
        return MixtureParams(weights, self.family.hold(fixed, old, self.family.maximize(old, q.statistics, fixed)))

    def restate(self, q: Expectation, params: MixtureParams) -> Any:
        return self.family.restate(q.statistics, q.params.components, params.components)

    def implied_statistics(self, params: MixtureParams) -> Any:
        return self.family.implied_statistics(params.components, params.weights)

    def unconstrain(self, params: MixtureParams, reference: MixtureParams) -> tuple[Array, Any]:
        logits = numbers.log_ratio(params.weights, reference.weights)
        return logits, self.family.unconstrain(params.components, reference.components)

    def constrain(self, free: tuple[Array, Any], reference: MixtureParams) -> MixtureParams:
        old, fixed = reference.components, self.masks(reference).components
        components = self.family.hold(fixed, old, self.family.constrain(free[1], old))
        return MixtureParams(self._simplex(reference).constrain(free[0]), components)

    def check_fixed(self, masks: MixtureParams) -> None:
        self.family.check_fixed(masks.components)

    def rank(self, params: MixtureParams, rows: Rows, seed: Array | None = None) -> Ranking:
        def answer(scores: Array, block: Block) -> Ranking:
            return rank(scores, softmax(scores)[1], None if seed is None else hashing.scramble(seed, block.numbers))

        return self._scored(params, rows, rows.map, answer)

    def take(self, params: MixtureParams, components: Any) -> MixtureParams:
        return MixtureParams(params.weights[components], self.family.take(params.components, components))

    def restrict(self, params: MixtureParams, components: Array) -> tuple[Model, MixtureParams, Array]:
        part = self.take(params, components)
        return self.resized(len(components)), part, jnp.log(part.weights.sum() / params.weights.sum())

    def reunite(self, statistics: Any, components: Array) -> Any:
        return self.family.reunite(statistics, components, self.n_components)

    def resized(self, n_components: int) -> Self:
        return dataclasses.replace(self, n_components=n_components, prior=None, fixed=None)

    def check_shapes(self, params: Any, n_columns: int | None) -> MixtureParams:
        check_type("The parameters", params, MixtureParams, "MixtureParams(weights, components)")
        check_shape("weights", params.weights, (self.n_components,), f"{self.n_components} components")
        components = self.family.check_shapes(params.components, self.n_components, n_columns)
        return MixtureParams(jnp.asarray(params.weights, numbers.float_type()), components)

    def canonical(self, params: MixtureParams) -> MixtureParams:
        return params._replace(components=self.family.canonical(params.components))

    def faults(self, params: MixtureParams) -> dict[str, Array]:
        return {
            "The weight of component {} is negative or NaN.": ~(params.weights >= 0),
            "The components' weights do not sum to 1.": jnp.abs(params.weights.sum(keepdims=True) - 1) > 0.02,
            **self.family.faults(params.components),
        }

    def row_cost(self, n_columns: int) -> int:
        return self.n_components * self.family.row_cost(n_columns)

    def support(self) -> Family:
        return self.family

    def n_parameters(self, params: MixtureParams) -> int:
        return self.n_components - 1 + self.family.n_parameters(params.components)

    def adapt(self, points: Block, survey: Survey) -> Self:
        return dataclasses.replace(self, family=self.family.adapt(points, survey))

    def clustering(self, n_columns: int) -> Model | None:
        return self if self.family.clusters(n_columns) else None

    def embed(self, x: Array) -> Array:
        return self.family.embed(x)

    def seed(self, points: Rows, block: Block) -> MixtureParams:
        rough = self._rough(points, block, jax.random.key(0))
        # One row's worth of the rough parameters keeps a group of few rows from starting out collapsed.
        row = block.weights.sum() / jnp.sum(block.weights > 0)
        prior = self.family.implied_statistics(rough.components, jnp.full_like(rough.weights, row))
        statistics, bound = self.expect(rough, points, Hard(), None)
        return self.maximize(Expectation(trees.add(statistics, prior), bound, block.weights.sum(), rough))

    def random_start(self, points: Rows, block: Block, key: Array) -> MixtureParams:
        if self.has_statistics:  # Random labels leave all components nearly equal.
            return self.perturbed(self.seed(points, block), key, 1.0)
        rough = self._rough(points, block, key)
        return rough._replace(weights=self._simplex(rough).settle(rough.weights))

    def _rough(self, points: Rows, block: Block, key: Array) -> MixtureParams:
        assert block.labels is not None
        if points.gaps != 0:
            block = block._replace(x=fill_by_group(block.x, block.weights, block.labels, self.n_components))
        uniform = jnp.full(self.n_components, 1 / self.n_components, block.x.dtype)
        return MixtureParams(uniform, self.family.rough(block, self.n_components, key))

    def collapsed(self, params: MixtureParams) -> Array:
        return self.family.collapsed(params.components)

    def coincident(self, params: MixtureParams, points: Rows) -> Array:
        return jnp.triu(self.likeness(params, points) >= COINCIDENT_COSINE, 1).any()

    def likeness(self, params: MixtureParams, points: Rows) -> Array:
        """The cosine between the responsibilities of each pair of components."""

        def sums(scores: Array, block: Block) -> tuple[Array, Array]:
            q = softmax(scores)[0] * (block.weights > 0)[None]
            return contract_rows("kn,jn->kj", q, q), q.sum(1)

        overlap, count = self._scored(params, points, points.sum, sums)
        norm = jnp.sqrt(jnp.diagonal(overlap))
        # Components that the sample shows in a row or two would look alike by chance.
        seen = (count >= 0.5) & (count >= 2 * norm)
        return jnp.where(seen[:, None] & seen[None], overlap / (norm[:, None] * norm[None]), 0)

    def log_prob(self, params: MixtureParams, rows: Rows) -> Array:
        return self._scored(params, rows, rows.map, lambda scores, _: softmax(scores)[1])

    def posterior(self, params: MixtureParams, rows: Rows, top: int | None) -> Any:
        return self._scored(params, rows, rows.map, lambda scores, _: best_few(softmax(scores)[0].T, top))

    def predict(self, params: MixtureParams, rows: Rows) -> Array:
        return self._scored(params, rows, rows.map, lambda scores, _: argmax(scores))

    def impute(self, params: MixtureParams, rows: Rows) -> Array:
        n_gaps = rows.gaps

        def answer(scores: Array, block: Block) -> Array:
            most = block.x.shape[1] if n_gaps is None else n_gaps
            return self.family.impute(params.components, block.x, softmax(scores)[0], most)

        return self._scored(params, rows, rows.map, answer)

    def sample(self, params: MixtureParams, key: Array, n: int, covariates: Array | None) -> tuple[Array, Array]:
        choice_key, row_key = jax.random.split(key)
        components = jax.random.choice(choice_key, self.n_components, (n,), p=params.weights)
        return self.family.sample(params.components, row_key, components, covariates), components

    def _simplex(self, params: MixtureParams) -> Simplex:
        return Simplex(params.weights, self.masks(params).weights, self.alive())

    def _pseudocounts(self, params: MixtureParams) -> Array:
        return pseudocounts(self.prior, params.weights) * self.alive()

    def _scored(self, params: MixtureParams, rows: Rows, over: Callable, answer: Callable[[Array, Block], Any]) -> Any:
        """Apply `answer` to each block's log joints, and gather the answers with `rows.sum` or `rows.map`."""

        def sweep(form: Form) -> Any:
            return over(lambda block: answer(given_labels(form.read(block.x)[0], block.labels), block), form.width)

        return self._with_form(params, rows, sweep)

    def _with_form(self, params: MixtureParams, rows: Rows, use: Callable[[Form], Any]) -> Any:
        # Tensor cores split their operands, and would turn the −inf of a component without weight into NaN.
        log_weights = jnp.maximum(numbers.normalized_log(params.weights), jnp.finfo(params.weights.dtype).min / 4)
        return self.family.with_form(params.components, log_weights, rows, use)
