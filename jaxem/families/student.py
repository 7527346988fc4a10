"""Student's t: a Gaussian whose precision each row multiplies by a gamma variable u of mean 1."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxem.core.checks import check_prior, check_shape, check_type
from jaxem.core.numbers import divide, float_type
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.trees import internal, pytree, static
from jaxem.families import special
from jaxem.families.family import Family, Form
from jaxem.families.gaussian import Gaussian, GaussianParams
from jaxem.families.gaussian.covariance import Moments
from jaxem.families.gaussian.units import Units
from jaxem.families.priors import NormalPrior

T = TypeVar("T")

DOF_RANGE = 0.25, 200.0
"""Of learned degrees of freedom. On Gaussian data they would creep upward for ever."""


@jax.tree_util.register_pytree_with_keys_class
class StudentTParams:
    """Means and scale matrices in the shapes of `GaussianParams`, and degrees of freedom of shape (components,).

    Examples:
        >>> jaxem.StudentTParams(mean=[[0.0, 0.0]], scale=[[1.0, 2.0]], dof=[4.0]).scale.tolist()
        [[1.0, 2.0]]
    """

    def __init__(self, mean: Any, scale: Any, dof: Any) -> None:
        self.normal, self.dof = GaussianParams(mean, scale), jnp.asarray(dof, float_type())

    @property
    def mean(self) -> Array:
        return self.normal.mean

    @property
    def scale(self) -> Array:
        return self.normal.covariance

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Any, Any]) -> Self:
        params = object.__new__(cls)
        params.normal, params.dof = children
        return params

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], None]:
        return [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in ("normal", "dof")], None

    def __iter__(self) -> Iterator[Array]:
        return iter((self.mean, self.scale, self.dof))

    def __repr__(self) -> str:
        return f"StudentTParams(normal={self.normal!r}, dof={self.dof!r})"


class Scaled(NamedTuple):
    counts: Array
    moments: Moments
    """With each row's weight multiplied by its expected u."""
    gap: Array
    """The weighted sum of u − 1 − log u."""


@pytree
class StudentT(Family):
    """Heavy-tailed components, each with its own learned degrees of freedom (Peel and McLachlan, 2000).

    `covariance` and `prior` are as for `Gaussian`, and apply to the scale matrix. The parameters are `StudentTParams`.

    Examples:
        >>> model = jaxem.Mixture(jaxem.StudentT("full"), 3)
    """

    covariance: str = static(default="full")
    prior: NormalPrior | None = None
    units: Units | None = internal()

    def __post_init__(self) -> None:
        check_prior(self, NormalPrior)
        Gaussian(self.covariance)

    @property
    def _normal(self) -> Gaussian:
        return Gaussian(self.covariance, self.prior, units=self.units)

    def with_form(self, params: StudentTParams, log_weights: Array, rows: Rows, use: Callable[[Form], T]) -> T:
        shape, half = params.dof / 2, params.mean.shape[1] / 2
        later = shape + half  # Given the row, u is a gamma variable of this shape.
        ratio = special.gamma_peak(shape) - special.gamma_peak(later) + later * jnp.log1p(half / shape) - half
        peaks = log_weights + self._normal.log_peak(params.normal) + ratio

        def heavy(form: Form) -> T:
            def read(x: Array) -> tuple[Array, Callable[[Array], Any]]:
                closeness, collect = form.read(x)
                distance = jnp.maximum(-closeness, 0) * (1 / shape)[:, None]
                logs = jnp.log1p(distance)
                return peaks[:, None] - later[:, None] * logs, lambda q: (
                    q.sum(1),
                    collect(q * (later / shape)[:, None] / (1 + distance)),
                    (q * logs).sum(1),
                )

            def finish(sums: tuple[Array, Any, Array]) -> Scaled:
                counts, moments = sums[0], form.finish(sums[1])
                log_u = counts * (jnp.log1p(half / shape) - special.log_gap(later)) - sums[2]
                return Scaled(counts, moments, moments.counts - counts - log_u)

            return use(Form(read, finish, form.width + len(shape)))

        return self._normal.with_peaks(params.normal, jnp.zeros_like(peaks), rows.load, 0, heavy)

    def expected_log_prob(self, params: StudentTParams, statistics: Scaled) -> Array:
        counts, moments, gap = statistics
        shape, log_u = params.dof / 2, moments.counts - counts - gap
        of_u = counts * special.gamma_peak(shape) - shape * gap + (params.mean.shape[1] / 2 - 1) * log_u
        return of_u.sum() + self._normal.expected_log_prob(params.normal, moments._replace(counts=counts))

    def log_prior(self, params: StudentTParams) -> ArrayLike:
        return self._normal.log_prior(params.normal)

    def maximize(self, params: StudentTParams, statistics: Scaled, fixed: StudentTParams) -> StudentTParams:
        counts, moments, gap = statistics
        dof = 2 * special.gamma_shape(jnp.maximum(divide(gap, counts), 0.5 / DOF_RANGE[1]))
        dof = jnp.where(counts > 0, jnp.clip(dof, *DOF_RANGE), params.dof)
        return _params(self._normal.maximize_scaled(params.normal, moments, counts, fixed.normal), dof)

    def check_fixed(self, fixed: StudentTParams) -> None:
        self._normal.check_fixed(fixed.normal)

    def restate(self, statistics: Scaled, old: StudentTParams, new: StudentTParams) -> Scaled:
        return statistics._replace(moments=self._normal.restate(statistics.moments, old.normal, new.normal))

    def implied_statistics(self, params: StudentTParams, count: Array) -> Scaled:
        moments = self._normal.implied_statistics(params.normal, count)
        return Scaled(count, moments, count * special.log_gap(params.dof / 2))

    def unconstrain(self, params: StudentTParams, reference: StudentTParams) -> tuple[Any, Array]:
        return self._normal.unconstrain(params.normal, reference.normal), jnp.log(params.dof / reference.dof)

    def constrain(self, free: tuple[Any, Array], reference: StudentTParams) -> StudentTParams:
        dof = jnp.clip(reference.dof * jnp.exp(free[1]), *DOF_RANGE)
        return _params(self._normal.constrain(free[0], reference.normal), dof)

    def take(self, params: StudentTParams, components: Any) -> StudentTParams:
        return _params(self._normal.take(params.normal, components), params.dof[components])

    def reunite(self, statistics: Scaled, components: Array, n_components: int) -> Scaled:
        counts, gap = super().reunite((statistics.counts, statistics.gap), components, n_components)
        return Scaled(counts, self._normal.reunite(statistics.moments, components, n_components), gap)

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> StudentTParams:
        check_type("The components' parameters", params, StudentTParams, "StudentTParams(mean, scale, dof)")
        check_shape("dof", params.dof, (n_components,), f"{n_components} components")
        normal = self._normal.check_shapes(params.normal, n_components, n_columns)
        return _params(normal, jnp.asarray(params.dof, float_type()))

    def canonical(self, params: StudentTParams) -> StudentTParams:
        return _params(self._normal.canonical(params.normal), params.dof)

    def faults(self, params: StudentTParams) -> dict[str, Array]:
        bad = ~(jnp.isfinite(params.dof) & (params.dof > 0))
        return {**self._normal.faults(params.normal), "Component {} needs finite, positive degrees of freedom.": bad}

    def row_cost(self, n_columns: int) -> int:
        return self._normal.row_cost(n_columns) + 2

    def n_parameters(self, params: StudentTParams) -> int:
        return self._normal.n_parameters(params.normal) + len(params.dof)

    def adapt(self, points: Block, survey: Survey) -> Self:
        return dataclasses.replace(self, units=self._normal.adapt(points, survey).units)

    def embed(self, x: Array) -> Array:
        return self._normal.embed(x)

    def rough(self, block: Block, n_components: int, key: Array) -> StudentTParams:
        return _params(self._normal.rough(block, n_components, key), jnp.full(n_components, 6, float_type()))

    def collapsed(self, params: StudentTParams) -> Array:
        return self._normal.collapsed(params.normal)

    def sample(self, params: StudentTParams, key: Array, components: Array, covariates: Array | None) -> Array:
        normal_key, scale_key = jax.random.split(key)
        centered = params.normal._replace(mean=jnp.zeros_like(params.mean))
        shape = params.dof[components, None] / 2
        spread = jnp.sqrt(shape / jax.random.gamma(scale_key, shape))
        return params.mean[components] + self._normal.sample(centered, normal_key, components, None) * spread


def _params(normal: GaussianParams, dof: Array) -> StudentTParams:
    return StudentTParams.tree_unflatten(None, (normal, dof))
