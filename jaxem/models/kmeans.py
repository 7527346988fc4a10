"""k-means, as hard EM on equal, fixed spherical Gaussians."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core.checks import check_by_column, check_choice, check_count
from jaxem.core.expectation import Expectation
from jaxem.core.fixed import hold, require_whole
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats, divide, float_type
from jaxem.core.ranking import Ranking, best_few
from jaxem.core.rows import Block, Rows
from jaxem.core.rules import Hard, Rule, Soft
from jaxem.core.trees import pytree, static
from jaxem.kernels.fused import Expansion, SquaredNorm, fused_or
from jaxem.kernels.nearest import Search, about_middle, with_search
from jaxem.kernels.products import sum_by_group
from jaxem.kernels.reductions import escalate, group_means

Nearest = Callable[[Array | None], Array]
"""The nearest center to each row of a block, leaving out the one that is given for it."""


class KMeansParams(NamedTuple):
    centers: Array
    """(clusters, columns)."""


class Residuals(NamedTuple):
    """Per cluster, the weighted sums of 1, of x − center and of its squared length."""

    counts: Array
    first: Array
    inertia: Array


@pytree
class KMeans(Model):
    """Each row belongs wholly to its nearest center. The parameters are `KMeansParams`.

    A row's `log_prob` is minus half its squared distance to that center. A fit's `objective` is the inertia, the sum of
    those squared distances, so lower is better.

    Args:
        n_clusters: The number of centers.
        metric: `"euclidean"`, or `"cosine"`, which scales rows and centers to length 1.
        empty: What becomes of a center without rows: `"split"` moves it into the cluster of highest inertia, and
            `"keep"` leaves it.

    Examples:
        >>> result = jaxem.fit(jaxem.KMeans(2), [0.0, 1.0, 10.0, 11.0])
        >>> sorted(result.params.centers.ravel().tolist()), float(result.objective)
        ([0.5, 10.5], 1.0)
    """

    n_clusters: int = static()
    metric: str = static(default="euclidean")
    empty: str = static(default="split")

    hard = True

    def __post_init__(self) -> None:
        check_count("n_clusters", self.n_clusters)
        check_choice("metric", self.metric, ("euclidean", "cosine"))
        check_choice("policy for empty clusters", self.empty, ("split", "keep"))

    @property
    def n_components(self) -> int:
        return self.n_clusters

    def expect(self, params: KMeansParams, rows: Rows, rule: Rule, key: Array | None) -> tuple[Residuals, Array]:
        if not isinstance(rule, Soft | Hard):
            raise ValueError(
                f"KMeans assigns each row wholly to its nearest center, so it cannot take the {type(rule).__name__} "
                "rule. Use Mixture(Gaussian('spherical'), n_components)."
            )

        def sums(nearest: Array, block: Block, _: Nearest) -> Residuals:
            residuals = block.x - params.centers.at[nearest].get(mode="promise_in_bounds")
            weighted = residuals * block.weights[:, None]
            terms = Residuals(block.weights, weighted, (weighted * residuals).sum(1))
            return sum_by_group(terms, nearest, self.n_clusters)

        expand = functools.partial(self._expansion, params.centers) if self.metric == "euclidean" else None
        statistics, _ = fused_or(lambda: (self._assigned(params, rows.sum, sums), as_floats(0)), expand, rows, Hard())
        return statistics, -statistics.inertia.sum() / 2

    def expected_log_joint(self, params: KMeansParams, q: Expectation) -> Array:
        return -self.restate(q, params).inertia.sum() / 2

    def maximize(self, q: Expectation) -> KMeansParams:
        count, first, inertia = q.statistics
        step = divide(first, count[:, None])
        centers = q.params.centers + step
        if self.empty == "split":
            centers = _split_for_empty(centers, count, inertia - (first * step).sum(1), (count == 0) & self.alive())
        return hold(self.masks(q.params), q.params, KMeansParams(self.embed(centers)))

    def restate(self, q: Expectation, params: KMeansParams) -> Residuals:
        return _moved(q.statistics, q.params.centers - params.centers)

    def implied_statistics(self, params: KMeansParams) -> Residuals:
        count = jnp.full(self.n_clusters, 1 / self.n_clusters, float_type())
        return Residuals(count, jnp.zeros_like(params.centers), jnp.zeros_like(count))

    def unconstrain(self, params: KMeansParams, reference: KMeansParams) -> Array:
        return (params.centers - reference.centers) / _unit(reference.centers)

    def constrain(self, free: Array, reference: KMeansParams) -> KMeansParams:
        centers = self.embed(reference.centers + free * _unit(reference.centers))
        return hold(self.masks(reference), reference, KMeansParams(centers))

    def check_fixed(self, masks: KMeansParams) -> None:
        if self.metric == "cosine":
            require_whole("Under the cosine metric, centers", masks.centers)

    def nat(self, q: Expectation) -> Array:
        """The pooled variance, by which the inertia would be divided in a likelihood."""
        return divide(q.statistics.inertia.sum(), q.weight * q.params.centers.shape[1])

    def reported(self, objective: Array) -> Array:
        return -2 * objective

    def rank(self, params: KMeansParams, rows: Rows, seed: Array | None = None) -> Ranking:
        def answer(best: Array, block: Block, nearest: Nearest) -> Ranking:
            second = nearest(best)
            own, other = (-jnp.square(block.x - params.centers[each]).sum(1) / 2 for each in (best, second))
            contested = (self.n_alive() > 1) & (block.labels is None or block.labels < 0)
            return Ranking(best, second, jnp.where(contested, jnp.maximum(own - other, 0), jnp.inf), own)

        return self._assigned(params, rows.map, answer)

    def take(self, params: KMeansParams, components: Any) -> KMeansParams:
        return KMeansParams(params.centers[components])

    def resized(self, n_components: int) -> Self:
        return dataclasses.replace(self, n_clusters=n_components, fixed=None)

    def check_shapes(self, params: Any, n_columns: int | None) -> KMeansParams:
        return check_by_column(params, KMeansParams, self.n_clusters, n_columns)

    def canonical(self, params: KMeansParams) -> KMeansParams:
        return KMeansParams(self.embed(params.centers))

    def faults(self, params: KMeansParams) -> dict[str, Array]:
        return {"Center {} is not finite.": ~jnp.isfinite(params.centers).all(1)}

    def row_cost(self, n_columns: int) -> int:
        return self.n_clusters * (n_columns + 2)

    def clustering(self, n_columns: int) -> Model:
        return self

    def embed(self, x: Array) -> Array:
        if self.metric == "euclidean":
            return x
        squares = jnp.square(x).sum(1, keepdims=True)
        return x * lax.rsqrt(jnp.where(squares > 0, squares, 1))

    def seed(self, points: Rows, block: Block) -> KMeansParams:
        assert block.labels is not None
        return KMeansParams(self.embed(group_means(self.embed(block.x), block.weights, block.labels, self.n_clusters)))

    def log_prob(self, params: KMeansParams, rows: Rows) -> Array:
        return self.rank(params, rows).log_prob

    def posterior(self, params: KMeansParams, rows: Rows, top: int | None) -> Any:
        def answer(clusters: Array, *_: Any) -> Any:
            return best_few(jax.nn.one_hot(clusters, self.n_clusters, dtype=float_type()), top)

        return self._assigned(params, rows.map, answer)

    def predict(self, params: KMeansParams, rows: Rows) -> Array:
        return self._assigned(params, rows.map, lambda clusters, *_: clusters)

    def sample(self, params: KMeansParams, key: Array, n: int, covariates: Array | None) -> tuple[Array, Array]:
        raise TypeError("KMeans has no variance to sample with. Use Mixture(Gaussian('spherical'), n_components).")

    def _assigned(self, params: KMeansParams, over: Callable, answer: Callable[[Array, Block, Nearest], Any]) -> Any:
        """Apply `answer` to each block's clusters, and gather the answers with `rows.sum` or `rows.map`."""

        def sweep(find: Search, width: int) -> Any:
            def assign(block: Block) -> Any:
                block = block._replace(x=self.embed(block.x))
                nearest = functools.partial(find, lax.stop_gradient(block.x))
                found = nearest(None)
                given = found if block.labels is None else jnp.where(block.labels < 0, found, block.labels)
                return answer(given, block, nearest)

            return over(assign, width)

        return with_search(
            lax.stop_gradient(self.embed(params.centers)), None if self.active is None else self.alive(), sweep
        )

    def _expansion(self, centers: Array) -> Expansion:
        origin, offsets, half_norms, half_gaps = about_middle(centers)
        constant = jnp.where(self.alive(), -half_norms[:, 0], -jnp.inf)
        coefficients = jnp.column_stack([constant, offsets, jnp.zeros_like(constant)])  # The norm favors none.

        def finish(sums: Array) -> Residuals:
            return _moved(Residuals(sums[:, 0], sums[:, 1:-1], sums[:, -1]), -offsets)

        def nat(sums: Residuals) -> Array:
            """The pooled variance, unless another center is nearer than that would tell apart."""
            return jnp.minimum(sums.inertia.sum() / (sums.counts.sum() * centers.shape[1]), half_gaps.min(1))

        return Expansion(SquaredNorm(), origin, coefficients, finish, nat)


def _moved(residuals: Residuals, offset: Array) -> Residuals:
    """With `offset` added to each residual."""
    count, first, inertia = residuals
    moved = first + count[:, None] * offset
    return Residuals(count, moved, inertia + ((first + moved) * offset).sum(1))


def _unit(centers: Array) -> Array:
    spread = centers.std(0).max()
    return lax.stop_gradient(jnp.where(spread > 0, spread, 1))


def _split_for_empty(centers: Array, count: Array, inertia: Array, empty: Array) -> Array:
    """Put each empty center just beside that of a different cluster, from the highest inertia down."""

    def split() -> Array:
        host = jnp.argsort(-inertia)[jnp.maximum(jnp.cumsum(empty) - 1, 0)]
        radius = jnp.sqrt(jnp.maximum(divide(inertia, count * centers.shape[1]), 0))
        direction = jnp.cos(jnp.arange(centers.shape[1], dtype=centers.dtype))
        beside = centers[host] + 0.1 * lax.stop_gradient(radius)[host, None] * direction[None]
        return jnp.where(empty[:, None], beside, centers)

    return escalate(empty.any(), [lambda: centers, split])
