"""A family known only by its log-density."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxem.core import trees
from jaxem.core.checks import check_count
from jaxem.core.model import NO_CLOSED_FORM
from jaxem.core.numbers import as_floats
from jaxem.core.rows import Block, Rows
from jaxem.core.trees import internal, pytree, static
from jaxem.families.family import Family, Form

T = TypeVar("T")


class Tangent(NamedTuple):
    """In place of statistics: each component's expected log-density, and its gradient."""

    counts: Array
    value: Array
    gradient: Any


@pytree
class Density(Family):
    """Components with any differentiable log-density, such as neural experts. They are fitted by generalized EM.

    Each function is for one row and one component. A component's parameters are any pytree of unconstrained floats,
    and the family's are those of all components, stacked along a leading axis.

    Args:
        log_prob: `log_prob(params, x)` or, with `n_responses`, `log_prob(params, x, y)`.
        init: `init(key, x)` gives random parameters, where `x` is some of the rows, without y.
        n_responses: The columns of y, for data `(x, y)`.
        draw: `draw(key, params)` gives a row, and `draw(key, params, x)` a response. Only `sample` needs it.
        prior: `prior(params)` gives a log-density.

    Examples:
        >>> def log_prob(center, x):
        ...     return jax.scipy.stats.logistic.logpdf(x - center).sum()
        >>> logistic = jaxem.Density(log_prob, init=lambda key, x: jax.random.choice(key, x))
    """

    log_prob: Callable[..., Array] = static()
    init: Callable[[Array, Array], Any] = static()
    n_responses: int = static(default=0)
    draw: Callable[..., Array] | None = static(default=None)
    prior: Callable[[Any], Array] | None = static(default=None)
    trial: Any = internal()

    continuous = False
    has_statistics = False

    def __post_init__(self) -> None:
        check_count("n_responses", self.n_responses, minimum=0)

    def _split(self, x: Array) -> list[Array]:
        return jnp.split(x, [x.shape[1] - self.n_responses], axis=1) if self.n_responses else [x]

    def _scores(self, params: Any, x: Array) -> Array:
        scores = jax.vmap(lambda one: jax.vmap(lambda *row: self.log_prob(one, *row))(*self._split(x)))(params)
        if scores.ndim != 2:
            raise ValueError(f"log_prob must give one number for a row, not an array of shape {scores.shape[2:]}.")
        return scores

    def with_form(self, params: Any, log_weights: Array, rows: Rows, use: Callable[[Form], T]) -> T:
        def read(x: Array) -> tuple[Array, Callable[[Array], Tangent]]:
            scores, pull_back = jax.vjp(lambda params: self._scores(params, x), params)
            values = scores if self.trial is None else self._scores(self.trial, x)
            return scores + log_weights[:, None], lambda q: Tangent(
                q.sum(1), (q * jnp.where(q == 0, 0, values)).sum(1), *pull_back(q)
            )

        return use(Form(read, lambda sums: sums, 8 * len(log_weights) * max(1, int(self._size(params) ** 0.5))))

    def _size(self, params: Any) -> int:
        return sum(leaf[0].size for leaf in jax.tree.leaves(params))

    def expected_log_prob(self, params: Any, statistics: Tangent) -> Array:
        return statistics.value.sum()

    def on_trial(self, params: Any) -> Self:
        return dataclasses.replace(self, trial=params)

    def log_prior(self, params: Any) -> ArrayLike:
        return 0.0 if self.prior is None else jax.vmap(self.prior)(params).sum()

    def maximize(self, params: Any, statistics: Tangent, fixed: Any) -> Any:
        raise TypeError(f"Density {NO_CLOSED_FORM}")

    def check_fixed(self, fixed: Any) -> None:
        """Gradient steps can leave out any entry."""

    def restate(self, statistics: Tangent, old: Any, new: Any) -> Tangent:
        if self.trial is not None:
            return statistics
        rise = jax.vmap(trees.dot)(statistics.gradient, trees.subtract(new, old))
        return statistics._replace(value=statistics.value + rise)

    def implied_statistics(self, params: Any, count: Array) -> Tangent:
        return Tangent(count, jnp.zeros_like(count), trees.zeros_like(params))

    def unconstrain(self, params: Any, reference: Any) -> Any:
        return trees.subtract(params, reference)

    def constrain(self, free: Any, reference: Any) -> Any:
        return trees.add(reference, free)

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> Any:
        params = as_floats(params)
        for path, leaf in trees.named_leaves(params):
            if leaf.shape[:1] != (n_components,):
                name = ".".join(path) or "The array of parameters"
                raise ValueError(f"{name} has shape {leaf.shape}, with no leading axis of {n_components} components.")
        return params

    def row_cost(self, n_columns: int) -> int:
        rows = jax.ShapeDtypeStruct((64, n_columns - self.n_responses), as_floats(0).dtype)
        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(self.init, jax.random.key(0), rows)))

    def clusters(self, n_columns: int) -> bool:
        return False

    def rough(self, block: Block, n_components: int, key: Array) -> Any:
        x = self._split(block.x)[0]
        return as_floats(jax.vmap(lambda key: self.init(key, x))(jax.random.split(key, n_components)))

    def sample(self, params: Any, key: Array, components: Array, covariates: Array | None) -> Array:
        if self.draw is None:
            raise ValueError("To sample from a Density, give it draw.")
        draw, given = self.draw, () if covariates is None else (covariates,)
        keys = jax.random.split(key, len(components))
        return jax.lax.map(
            lambda row: draw(row[0], trees.take(params, row[1]), *row[2:]), (keys, components, *given), batch_size=256
        )
