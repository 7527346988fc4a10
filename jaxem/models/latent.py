"""A latent-variable model of the user's own, from its log joint."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxem.core import trees
from jaxem.core.checks import check_count
from jaxem.core.expectation import Expectation
from jaxem.core.fixed import hold
from jaxem.core.model import NO_CLOSED_FORM, Model
from jaxem.core.numbers import as_floats, divide, float_type, weighted
from jaxem.core.ranking import best_few
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.rules import Rule, Sampled, Soft, given_labels
from jaxem.core.support import Support
from jaxem.core.trees import internal, pytree, static
from jaxem.kernels.products import contract
from jaxem.models.nodes import Nodes


class Sums(NamedTuple):
    """Weighted sums of 1, of the expected log joint and its gradient, and of the user's statistics."""

    counts: Array
    value: Array
    gradient: Any
    statistics: Any


class _AnyNumbers(Support):
    continuous = False


@pytree
class LatentModel(Model):
    """Independent rows x, each with a latent z of any kind. The parameters are any pytree of floats.

    Every function but `init` is for one row. Give one of `n_states`, `posterior_of`, `variational` and `sampler`. With
    `statistics` and `maximizer` the M step is yours. Otherwise it takes gradient steps, and any value of the
    parameters must be valid.

    Args:
        log_joint: `log_joint(params, x, z)`.
        init: `init(key, x)` gives random parameters, where `x` is some of the rows.
        n_states: For a z that counts from 0. Its posterior is found by enumeration.
        posterior_of: `posterior_of(params, x)` gives the exact posterior as `Nodes`.
        variational: `variational(params, x)` gives an approximate one as `Nodes`. A fit then has only a bound.
        sampler: `sampler(key, params, x)` draws z from the posterior. A fit then has neither bound nor likelihood.
        statistics: `statistics(x, z)` gives a pytree of sufficient statistics.
        maximizer: `maximizer(means, params)` gives the best parameters from the mean over rows of the statistics.
        prior: `prior(params)` gives a log-density. A `maximizer` must allow for it.
        score: `score(params)` ranks restarts, in place of the objective. With a `sampler`, restarts need it.
        n_columns: Needed only to `init` a stepwise or incremental algorithm for a loop of your own.

    Examples:
        >>> from jax.scipy.stats import norm
        >>> model = jaxem.LatentModel(
        ...     log_joint=lambda means, x, z: norm.logpdf(x[0], means[z]) - jax.numpy.log(2),
        ...     init=lambda key, x: jax.random.choice(key, x[:, 0], (2,)),
        ...     n_states=2,
        ... )
        >>> sorted(abs(jaxem.fit(model, example[2]).params).round().tolist())
        [0.0, 4.0]
    """

    log_joint: Callable[[Any, Array, Any], Array] = static()
    init: Callable[[Array, Array], Any] | None = static(default=None)
    n_states: int | None = static(default=None)
    posterior_of: Callable[[Any, Array], Nodes] | None = static(default=None)
    variational: Callable[[Any, Array], Nodes] | None = static(default=None)
    sampler: Callable[[Array, Any, Array], Any] | None = static(default=None)
    statistics: Callable[[Array, Any], Any] | None = static(default=None)
    maximizer: Callable[[Any, Any], Any] | None = static(default=None)
    prior: Callable[[Any], Array] | None = static(default=None)
    score: Callable[[Any], Array] | None = static(default=None)
    n_columns: int | None = static(default=None)
    trial: Any = internal()

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.n_states, self.posterior_of, self.variational, self.sampler)) != 1:
            raise ValueError("LatentModel needs exactly one of n_states, posterior_of, variational and sampler.")
        if (self.statistics is None) != (self.maximizer is None):
            raise ValueError("LatentModel needs both statistics and a maximizer for them, or neither.")
        if self.n_states is not None:
            check_count("n_states", self.n_states)

    @property
    def n_components(self) -> int:
        return self.n_states or 1

    @property
    def has_statistics(self) -> bool:
        return False

    @property
    def closed_form(self) -> bool:
        return self.maximizer is not None

    @property
    def has_bound(self) -> bool:
        return self.sampler is None

    @property
    def has_likelihood(self) -> bool:
        return self.sampler is None and self.variational is None

    def expect(self, params: Any, rows: Rows, rule: Rule, key: Array | None) -> tuple[Sums, Array]:
        def sums(block: Block) -> tuple[Sums, Array]:
            if block.labels is not None and self.n_states is None:
                raise ValueError("A LatentModel takes labels only with n_states.")
            if self.sampler is None:
                return self._sums(params, block, self._nodes(params, block, rule, key))
            if not isinstance(rule, Sampled) or key is None:
                raise ValueError("A LatentModel with a sampler needs monte_carlo_em, or the Sampled rule and a key.")
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, block.numbers)
            n_draws = jnp.maximum(jnp.asarray(rule.draws).astype(jnp.int32), 1)

            def draw(number: Array) -> tuple[Sums, Array]:
                return self._sums(params, block, self._drawn(params, block.x, keys, number))

            zero = trees.zeros_like(jax.eval_shape(draw, n_draws))
            total = lax.fori_loop(0, n_draws, lambda number, total: trees.add(total, draw(number)), zero)
            return trees.scale(total, 1 / as_floats(n_draws))

        return rows.sum(sums, self._width(params))

    def _nodes(self, params: Any, block: Block, rule: Rule = Soft(), key: Array | None = None) -> Nodes:
        """Each row's q, stacked."""
        if self.n_states is None:
            function = self.posterior_of or self.variational
            if function is None:
                raise TypeError("A LatentModel with a sampler has no posterior to give, only draws: call the sampler.")
            if not isinstance(rule, Soft):
                raise ValueError(f"The {type(rule).__name__} rule needs a LatentModel with n_states.")
            return jax.vmap(function, (None, 0))(params, block.x)
        z = jnp.broadcast_to(jnp.arange(self.n_states), (len(block.x), self.n_states))
        scores = given_labels(self._log_joints(params, block.x, z).T, block.labels)
        q, bounds = rule.weigh(scores, block.numbers, key)
        return Nodes(z, q.T, bounds - weighted(q, scores).sum(0))

    def _drawn(self, params: Any, x: Array, keys: Array, number: Array) -> Nodes:
        sampler = self.sampler
        assert sampler is not None
        z = jax.vmap(lambda key, row: sampler(jax.random.fold_in(key, number), params, row))(keys, x)
        return Nodes(jax.tree.map(lambda leaf: leaf[:, None], z), jnp.ones_like(x[:, :1]), jnp.zeros_like(x[:, 0]))

    def _log_joints(self, params: Any, x: Array, z: Any) -> Array:
        scores = jax.vmap(jax.vmap(self.log_joint, (None, None, 0)), (None, 0, 0))(params, x, z)
        if scores.ndim != 2:
            raise ValueError(f"log_joint must give one number, not an array of shape {scores.shape[2:]}.")
        return scores

    def _sums(self, params: Any, block: Block, nodes: Nodes) -> tuple[Sums, Array]:
        shares = nodes.weights * block.weights[:, None]

        def expected(params: Any) -> Array:
            return weighted(shares, self._log_joints(params, block.x, nodes.z)).sum()

        value, gradient = jax.value_and_grad(expected)(params)
        statistics = None
        if self.statistics is not None:
            each = as_floats(jax.vmap(jax.vmap(self.statistics, (None, 0)))(block.x, nodes.z))
            statistics = jax.tree.map(lambda leaf: contract("nm,nm...->...", shares, leaf), each)
        sums = Sums(block.weights.sum(), value if self.trial is None else expected(self.trial), gradient, statistics)
        return sums, value + jnp.sum(block.weights * nodes.entropy)

    def _width(self, params: Any) -> int:
        return 8 * self.n_components * math.isqrt(16 * self.n_parameters(params))

    def expected_log_joint(self, params: Any, q: Expectation) -> Array:
        return self.restate(q, params).value

    def on_trial(self, params: Any) -> Self:
        return dataclasses.replace(self, trial=params)

    def log_prior(self, params: Any) -> ArrayLike:
        return 0.0 if self.prior is None else self.prior(params)

    def maximize(self, q: Expectation) -> Any:
        if self.maximizer is None:
            raise TypeError(f"A LatentModel without a maximizer {NO_CLOSED_FORM}")
        means = jax.tree.map(lambda total: divide(total, q.statistics.counts), q.statistics.statistics)
        best = trees.select(q.statistics.counts > 0, as_floats(self.maximizer(means, q.params)), q.params)
        return hold(self.masks(q.params), q.params, best)

    def check_fixed(self, masks: Any) -> None:
        if self.maximizer is not None:
            raise ValueError("Only its own maximizer can fix parameters of this LatentModel: have it return them.")

    def restate(self, q: Expectation, params: Any) -> Sums:
        sums = q.statistics
        if self.trial is not None:
            return sums
        return sums._replace(value=sums.value + trees.dot(sums.gradient, trees.subtract(params, q.params)))

    def implied_statistics(self, params: Any) -> Sums:
        """They are not known, so these count as no rows."""
        if self.n_columns is None:
            raise ValueError("To init this algorithm yourself, give the LatentModel n_columns.")
        ones = jnp.ones((1, self.n_columns), float_type())

        def one_row() -> Sums:
            block, keys = Block(ones, ones[:, 0], jnp.zeros(1, int)), jax.random.split(jax.random.key(0), 1)
            nodes = self._nodes(params, block) if self.has_bound else self._drawn(params, ones, keys, jnp.int32(0))
            return self._sums(params, block, nodes)[0]

        return trees.zeros_like(jax.eval_shape(one_row))

    def unconstrain(self, params: Any, reference: Any) -> Any:
        return trees.subtract(params, reference)

    def constrain(self, free: Any, reference: Any) -> Any:
        return hold(self.masks(reference), reference, trees.add(reference, free))

    def check_shapes(self, params: Any, n_columns: int | None) -> Any:
        return as_floats(params)

    def faults(self, params: Any) -> dict[str, Array]:
        return {"The parameters are not finite.": ~trees.all_finite(params)[None]}

    def row_cost(self, n_columns: int) -> int:
        return 16 * self.n_components * n_columns

    def support(self) -> Support:
        return _AnyNumbers()

    def n_parameters(self, params: Any) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(params))

    def adapt(self, points: Block, survey: Survey) -> Self:
        return dataclasses.replace(self, n_columns=points.x.shape[1])

    def random_start(self, points: Rows, block: Block, key: Array) -> Any:
        return super().random_start(points, block, key) if self.init is None else as_floats(self.init(key, block.x))

    def merit(self, params: Any, objective: Array) -> Array | None:
        if self.score is not None:
            return as_floats(self.score(params))
        return objective if self.has_bound else None

    def log_prob(self, params: Any, rows: Rows) -> Array:
        if not self.has_likelihood:
            raise TypeError("A LatentModel has a likelihood only with n_states or posterior_of.")

        def answer(block: Block) -> Array:
            nodes = self._nodes(params, block)
            return weighted(nodes.weights, self._log_joints(params, block.x, nodes.z)).sum(1) + nodes.entropy

        return rows.map(answer, self._width(params))

    def posterior(self, params: Any, rows: Rows, top: int | None) -> Any:
        """Probabilities with `n_states`, and otherwise each row's `Nodes`."""
        if top is not None and self.n_states is None:
            raise ValueError("top needs a LatentModel with n_states.")

        def answer(block: Block) -> Any:
            nodes = self._nodes(params, block)
            return nodes if self.n_states is None else best_few(nodes.weights, top)

        return rows.map(answer, self._width(params))

    def predict(self, params: Any, rows: Rows) -> Any:
        """The most probable z with `n_states`, and otherwise its mean."""

        def answer(block: Block) -> Any:
            z, weights, _ = self._nodes(params, block)
            if self.n_states is not None:
                return weights.argmax(1)
            return jax.tree.map(lambda leaf: contract("nm,nm...->n...", weights, leaf), z)

        return rows.map(answer, self._width(params))

    def sample(self, params: Any, key: Array, n: int, covariates: Array | None) -> tuple[Any, Any]:
        raise TypeError("A LatentModel knows only its log joint, and cannot draw rows from it.")
