"""The algebra that all covariance types share.

A component is x = mean + scale · z with z standard normal, and its statistics are the moments of z. Measured so, they
are near (0, identity) whatever the data's units, offset or tilt, and float32 loses nothing in them.
"""

import abc
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxem.families.family import Form
from jaxem.families.gaussian.params import GaussianParams

LOG_ROOT_TAU = float(np.log(2 * np.pi)) / 2


class Moments(NamedTuple):
    """Weighted sums of 1, z and z ⊗ z. The last has the shape of the scale: it is pooled as the covariance is."""

    counts: Array
    first: Array
    second: Array


class Covariance(abc.ABC):
    """A covariance type. A scale is a square root of the covariance, with an axis of length 1 where it is shared."""

    shared: bool = False
    """Whether all components have one covariance."""

    @abc.abstractmethod
    def shape(self, n_components: int, n_columns: int) -> tuple[int, ...]:
        """The shape of the covariance as users see it."""

    @abc.abstractmethod
    def n_features(self, n_columns: int) -> int: ...

    @abc.abstractmethod
    def scale(self, params: GaussianParams) -> Array: ...

    @abc.abstractmethod
    def params(self, mean: Array, scale: Array, like: GaussianParams | None = None) -> GaussianParams:
        """The inverse of `scale`, stored as `like` is."""

    @abc.abstractmethod
    def from_diagonal(self, values: Array) -> Array:
        """Values of shape (components, columns), as uncorrelated second moments before pooling."""

    @abc.abstractmethod
    def diagonal(self, scale: Array) -> Array:
        """The standard deviation of each column, given the earlier ones."""

    @abc.abstractmethod
    def column_norms(self, scale: Array) -> Array:
        """The diagonal of scaleᵀ · scale."""

    @abc.abstractmethod
    def transpose(self, scale: Array) -> Array: ...

    @abc.abstractmethod
    def invert(self, scale: Array) -> Array: ...

    @abc.abstractmethod
    def compose(self, a: Array, b: Array) -> Array: ...

    @abc.abstractmethod
    def apply(self, scale: Array, vectors: Array) -> Array:
        """Multiply each component's vector by its scale."""

    @abc.abstractmethod
    def outer(self, a: Array, b: Array) -> Array:
        """Each component's a ⊗ b, pooled."""

    def pool(self, second: Array) -> Array:
        """Sum over whatever shares a variance."""
        return second

    @abc.abstractmethod
    def root(self, second: Array, size: Array, floor: Array) -> Array:
        """The scale of the covariance `second / size`, with a diagonal of at least `floor`. 1 where `size` is 0."""

    @abc.abstractmethod
    def log(self, scale: Array) -> Array:
        """Unconstrained coordinates of a scale, which are 0 at the identity."""

    @abc.abstractmethod
    def exp(self, free: Array) -> Array: ...

    @abc.abstractmethod
    def unexplained(self, residuals: Array) -> Array:
        """The norm of what is left of each column of `residuals` when this type has explained what it can."""

    @abc.abstractmethod
    def centered_form(self, mean: Array, whitener: Array, log_peak: Array) -> Form:
        """The pass that subtracts each component's mean from each row, and is always accurate."""

    @abc.abstractmethod
    def expanded_form(self, center: Array, mean: Array, whitener: Array, log_peak: Array, gaps: bool) -> Form:
        """The pass that expands the square about one `center`, and loses digits on components far from it."""

    @abc.abstractmethod
    def gappy_form(self, mean: Array, whitener: Array, log_peak: Array, n_gaps: int) -> Form:
        """The centered pass for rows with at most `n_gaps` missing values."""

    @abc.abstractmethod
    def impute(self, mean: Array, scale: Array, x: Array, responsibilities: Array, n_gaps: int) -> Array: ...

    @abc.abstractmethod
    def gap_cost(self, n_gaps: np.ndarray) -> np.ndarray: ...

    def expands_well(self, n_components: int, n_columns: int, gaps: bool) -> bool:
        """Whether the expanded form is the faster one."""
        return True

    def shift(self, moments: Moments, offset: Array) -> Moments:
        """The moments of z + offset."""
        first = moments.first + moments.counts[:, None] * offset
        second = moments.second + self.outer(moments.first, offset) + self.outer(offset, first)
        return Moments(moments.counts, first, second)

    def transform(self, moments: Moments, scale: Array) -> Moments:
        """The moments of scale · z."""
        second = self.compose(self.compose(scale, moments.second), self.transpose(scale))
        return Moments(moments.counts, self.apply(scale, moments.first), second)
