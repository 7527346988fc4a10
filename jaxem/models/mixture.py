"""Finite mixtures."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import hashing, numbers, trees
from jaxem.core.checks import check_count, check_shape, check_type
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.core.ranking import Ranking, rank
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.rules import Hard, Rule, argmax, given_labels, softmax
from jaxem.core.status import Status
from jaxem.core.trees import pytree, static
from jaxem.families.family import Family, Form
from jaxem.kernels.products import contract_rows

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

    >>> model = jaxem.Mixture(jaxem.Gaussian("full"), 8)
    """

    family: Family
    n_components: int = static()

    def __post_init__(self) -> None:
        check_count("n_components", self.n_components)
        if isinstance(self.family, type | str):  # Not any other object: JAX rebuilds pytrees around placeholders.
            check_type("family", self.family, Family, "a family such as jaxem.Gaussian()")

    def expect(self, params: MixtureParams, rows: Rows, rule: Rule, key: Array | None) -> tuple[Any, Array]:
        def sweep(form: Form) -> tuple[Any, Array]:
            def sums(block: Block) -> tuple[Any, Array]:
                scores, collect = form.read(block.x)
                responsibilities, bounds = rule.weigh(given_labels(scores, block), block, key)
                return collect(responsibilities * block.weights[None]), jnp.sum(block.weights * bounds)

            total, bound = rows.sum(sums, form.width)
            return form.finish(total), bound

        return self._with_form(params, rows, sweep)

    def expected_log_joint(self, params: MixtureParams, q: Expectation) -> Array:
        choices = numbers.weighted(q.statistics.counts, numbers.normalized_log(params.weights)).sum()
        return choices + self.family.expected_log_prob(params.components, self.restate(q, params))

    def maximize(self, q: Expectation) -> MixtureParams:
        count = jnp.maximum(q.statistics.counts, 0)  # Sparse EM subtracts statistics, and may round below 0.
        weights = jnp.where(count.sum() == 0, q.params.weights, numbers.divide(count, count.sum()))
        return MixtureParams(weights, self.family.maximize(q.params.components, q.statistics))

    def restate(self, q: Expectation, params: MixtureParams) -> Any:
        return self.family.restate(q.statistics, q.params.components, params.components)

    def implied_statistics(self, params: MixtureParams) -> Any:
        return self.family.implied_statistics(params.components, params.weights)

    def unconstrain(self, params: MixtureParams, reference: MixtureParams) -> tuple[Array, Any]:
        logits = numbers.log_ratio(params.weights, reference.weights)
        return logits, self.family.unconstrain(params.components, reference.components)

    def constrain(self, free: tuple[Array, Any], reference: MixtureParams) -> MixtureParams:
        weights = numbers.tilt(free[0], reference.weights)
        return MixtureParams(weights, self.family.constrain(free[1], reference.components))

    def rank(self, params: MixtureParams, rows: Rows, seed: Array | None = None) -> Ranking:
        def answer(scores: Array, block: Block) -> Ranking:
            return rank(scores, softmax(scores)[1], None if seed is None else hashing.scramble(seed, block.numbers))

        return self._scored(params, rows, rows.map, answer)

    def restrict(self, params: MixtureParams, components: Array) -> tuple[Model, MixtureParams, Array]:
        part = MixtureParams(params.weights[components], self.family.take(params.components, components))
        return self.resized(len(components)), part, jnp.log(part.weights.sum() / params.weights.sum())

    def reunite(self, statistics: Any, components: Array) -> Any:
        return self.family.reunite(statistics, components, self.n_components)

    def resized(self, n_components: int) -> Self:
        return dataclasses.replace(self, n_components=n_components)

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

    def adapt(self, sample: Block, survey: Survey) -> Self:
        return dataclasses.replace(self, family=self.family.adapt(sample, survey))

    def embed(self, x: Array) -> Array:
        return self.family.embed(x)

    def seed(self, sample: Rows, block: Block) -> MixtureParams:
        uniform = jnp.full(self.n_components, 1 / self.n_components, block.x.dtype)
        rough = MixtureParams(uniform, self.family.rough(block, self.n_components))
        # One row's worth of the rough parameters keeps a group of few rows from starting out collapsed.
        row = block.weights.sum() / jnp.sum(block.weights > 0)
        prior = self.family.implied_statistics(rough.components, jnp.full_like(uniform, row))
        statistics, bound = self.expect(rough, sample, Hard(), None)
        return self.maximize(Expectation(trees.add(statistics, prior), bound, block.weights.sum(), rough))

    def diagnose(self, params: MixtureParams, sample: Rows) -> Array:
        def sums(scores: Array, block: Block) -> tuple[Array, Array]:
            q = softmax(scores)[0] * (block.weights > 0)[None]
            return contract_rows("kn,jn->kj", q, q), q.sum(1)

        overlap, count = self._scored(params, sample, sample.sum, sums)
        norm = jnp.sqrt(jnp.diagonal(overlap))
        # Components that the sample shows in a row or two would look alike by chance.
        seen = (count >= 0.5) & (count >= 2 * norm)
        alike = (overlap >= COINCIDENT_COSINE * norm[:, None] * norm[None]) & seen[:, None] & seen[None]
        coincident = jnp.where(jnp.triu(alike, 1).any(), Status.COINCIDENT, Status.CONVERGED)
        return jnp.where(self.family.collapsed(params.components), Status.COLLAPSED, coincident)

    def log_prob(self, params: MixtureParams, rows: Rows) -> Array:
        return self._scored(params, rows, rows.map, lambda scores, _: softmax(scores)[1])

    def posterior(self, params: MixtureParams, rows: Rows, top: int | None) -> Any:
        def answer(scores: Array, _: Block) -> Any:
            probabilities = softmax(scores)[0].T
            return probabilities if top is None else tuple(lax.top_k(probabilities, top))

        return self._scored(params, rows, rows.map, answer)

    def predict(self, params: MixtureParams, rows: Rows) -> Array:
        return self._scored(params, rows, rows.map, lambda scores, _: argmax(scores))

    def sample(self, params: MixtureParams, key: Array, n: int) -> tuple[Array, Array]:
        choice_key, row_key = jax.random.split(key)
        components = jax.random.choice(choice_key, self.n_components, (n,), p=params.weights)
        return self.family.sample(params.components, row_key, components), components

    def _scored(self, params: MixtureParams, rows: Rows, over: Callable, answer: Callable[[Array, Block], Any]) -> Any:
        """Apply `answer` to each block's log joints, and gather the answers with `rows.sum` or `rows.map`."""

        def sweep(form: Form) -> Any:
            return over(lambda block: answer(given_labels(form.read(block.x)[0], block), block), form.width)

        return self._with_form(params, rows, sweep)

    def _with_form(self, params: MixtureParams, rows: Rows, use: Callable[[Form], Any]) -> Any:
        # Tensor cores split their operands, and would turn the −inf of a component without weight into NaN.
        log_weights = jnp.maximum(numbers.normalized_log(params.weights), jnp.finfo(params.weights.dtype).min / 4)
        return self.family.with_form(params.components, log_weights, rows.load, use)
