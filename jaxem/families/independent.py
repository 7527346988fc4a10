"""Groups of columns that each have a family of their own."""

import dataclasses
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxem.core import trees
from jaxem.core.checks import check_type
from jaxem.core.numbers import divide
from jaxem.core.rows import Block, Rows, Survey
from jaxem.core.trees import pytree, static
from jaxem.families.family import Family, Form

T = TypeVar("T")


class Parts(NamedTuple):
    counts: Array
    parts: tuple[Any, ...]


@pytree
class Independent(Family):
    """Groups of columns that are independent within a component. The parameters are a tuple, one for each group.

    Args:
        families: One for each group.
        columns: The column, or the columns, of each group. Together they name every column once.

    Examples:
        >>> family = jaxem.Independent([jaxem.Gaussian(), jaxem.Categorical(3)], columns=[[0, 1, 3], 2])
    """

    families: Sequence[Family]
    columns: Sequence[Any] = static()

    def __post_init__(self) -> None:
        check_type("families", self.families, list | tuple, "a list of families")
        groups = tuple(tuple(np.atleast_1d(group).tolist()) for group in self.columns)
        named = [column for group in groups for column in group]
        whole = all(isinstance(column, numbers.Integral) for column in named)
        if len(groups) != len(self.families) or not (whole and all(groups)) or sorted(named) != [*range(len(named))]:
            raise ValueError(
                f"columns must have a group for each of the {len(self.families)} families, and name every column from "
                f"0 on once, but is {self.columns!r}."
            )
        if any(getattr(family, "n_responses", 0) for family in self.families):
            raise ValueError("Independent cannot hold a regression.")
        object.__setattr__(self, "families", tuple(self.families))
        object.__setattr__(self, "columns", groups)

    def _each(self, method: str, *per_group: Any, **shared: Any) -> tuple[Any, ...]:
        groups = zip(self.families, *per_group, strict=True)
        return tuple(getattr(family, method)(*arguments, **shared) for family, *arguments in groups)

    def _split(self, x: Array) -> list[Array]:
        self._check_columns(x.shape[-1])
        return [x[..., np.array(group)] for group in self.columns]

    def _blocks(self, block: Block) -> list[Block]:
        return [block._replace(x=x) for x in self._split(block.x)]

    def _join(self, parts: Sequence[Array]) -> Array:
        return jnp.concatenate(parts, axis=1)[:, np.argsort(np.concatenate(self.columns))]

    def _check_columns(self, n_columns: int | None) -> list[int]:
        sizes = [len(group) for group in self.columns]
        if n_columns not in (None, sum(sizes)):
            raise ValueError(
                f"The data has {n_columns} columns, but the model is for {sum(sizes)}, in Independent groups."
            )
        return sizes

    @property
    def continuous(self) -> bool:  # type: ignore[override]
        return any(family.continuous for family in self.families)

    @property
    def takes_gaps(self) -> bool:  # type: ignore[override]
        return any(family.takes_gaps for family in self.families)

    @property
    def has_statistics(self) -> bool:  # type: ignore[override]
        return all(family.has_statistics for family in self.families)

    def with_form(self, params: tuple[Any, ...], log_weights: Array, rows: Rows, use: Callable[[Form], T]) -> T:
        def choose(forms: list[Form]) -> T:
            number = len(forms)
            if number == len(self.families):
                return use(self._together(forms))
            offsets = jnp.zeros_like(log_weights) if forms else log_weights
            return self.families[number].with_form(params[number], offsets, rows, lambda form: choose([*forms, form]))

        return choose([])

    def _together(self, forms: list[Form]) -> Form:
        def read(x: Array) -> tuple[Array, Callable[[Array], Any]]:
            scores, collects = zip(
                *(form.read(own) for form, own in zip(forms, self._split(x), strict=True)), strict=True
            )
            return sum(scores[1:], scores[0]), lambda q: [collect(q) for collect in collects]

        def finish(sums: list[Any]) -> Parts:
            parts = tuple(form.finish(each) for form, each in zip(forms, sums, strict=True))
            return Parts(parts[0].counts, parts)

        return Form(read, finish, sum(form.width for form in forms))

    def expected_log_prob(self, params: tuple[Any, ...], statistics: Parts) -> Array:
        return jnp.stack(self._each("expected_log_prob", params, statistics.parts)).sum()

    def on_trial(self, params: tuple[Any, ...]) -> Self:
        return dataclasses.replace(self, families=self._each("on_trial", params))

    def log_prior(self, params: tuple[Any, ...]) -> ArrayLike:
        return sum(self._each("log_prior", params))

    def maximize(self, params: tuple[Any, ...], statistics: Parts, fixed: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._each("maximize", params, statistics.parts, fixed)

    def hold(self, fixed: tuple[Any, ...], old: tuple[Any, ...], new: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._each("hold", fixed, old, new)

    def check_fixed(self, fixed: tuple[Any, ...]) -> None:
        self._each("check_fixed", fixed)

    def restate(self, statistics: Parts, old: tuple[Any, ...], new: tuple[Any, ...]) -> Parts:
        return Parts(statistics.counts, self._each("restate", statistics.parts, old, new))

    def implied_statistics(self, params: tuple[Any, ...], count: Array) -> Parts:
        return Parts(count, self._each("implied_statistics", params, count=count))

    def unconstrain(self, params: tuple[Any, ...], reference: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._each("unconstrain", params, reference)

    def constrain(self, free: tuple[Any, ...], reference: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._each("constrain", free, reference)

    def take(self, params: tuple[Any, ...], components: Any) -> tuple[Any, ...]:
        return self._each("take", params, components=components)

    def reunite(self, statistics: Parts, components: Array, n_components: int) -> Parts:
        parts = self._each("reunite", statistics.parts, components=components, n_components=n_components)
        return Parts(parts[0].counts, parts)

    def check_shapes(self, params: Any, n_components: int, n_columns: int | None) -> tuple[Any, ...]:
        if type(params) not in (tuple, list) or len(params) != len(self.families):
            raise TypeError(f"The parameters of Independent must be a tuple of {len(self.families)}, one a group.")
        return self._each("check_shapes", params, [n_components] * len(params), self._check_columns(n_columns))

    def canonical(self, params: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._each("canonical", params)

    def faults(self, params: tuple[Any, ...]) -> dict[str, Array]:
        groups = enumerate(self._each("faults", params))
        return {f"In group {number}: {message}": where for number, each in groups for message, where in each.items()}

    def admits(self, x: Array) -> Array:
        return self._join(self._each("admits", self._split(x)))

    def describe(self, column: int) -> str:
        family, group = next(pair for pair in zip(self.families, self.columns, strict=True) if column in pair[1])
        return family.describe(group.index(column))

    def gap_cost(self, n_gaps: np.ndarray) -> np.ndarray:
        return np.mean(self._each("gap_cost", [np.minimum(n_gaps, len(group)) for group in self.columns]), axis=0)

    def row_cost(self, n_columns: int) -> int:
        return sum(self._each("row_cost", self._check_columns(n_columns)))

    def n_parameters(self, params: tuple[Any, ...]) -> int:
        return sum(self._each("n_parameters", params))

    def adapt(self, points: Block, survey: Survey) -> Self:
        surveys = [trees.take(survey, np.array(group)) for group in self.columns]
        return dataclasses.replace(self, families=self._each("adapt", self._blocks(points), surveys))

    def clusters(self, n_columns: int) -> bool:
        return self.has_statistics and (len(self.families) > 1 or self.families[0].clusters(n_columns))

    def embed(self, x: Array) -> Array:
        """Each group counts in proportion to its columns."""
        parts = zip(self._each("embed", self._split(x)), self.columns, strict=True)
        return jnp.column_stack([part * jnp.sqrt(divide(len(group), part.var(0).sum())) for part, group in parts])

    def rough(self, block: Block, n_components: int, key: Array) -> tuple[Any, ...]:
        n_groups = len(self.families)
        return self._each("rough", self._blocks(block), [n_components] * n_groups, jax.random.split(key, n_groups))

    def collapsed(self, params: tuple[Any, ...]) -> Array:
        return jnp.stack(self._each("collapsed", params)).any()

    def impute(self, params: tuple[Any, ...], x: Array, responsibilities: Array, n_gaps: int) -> Array:
        return self._join(
            self._each("impute", params, self._split(x), responsibilities=responsibilities, n_gaps=n_gaps)
        )

    def sample(self, params: tuple[Any, ...], key: Array, components: Array, covariates: Array | None) -> Array:
        keys = jax.random.split(key, len(params))
        return self._join(self._each("sample", params, keys, components=components, covariates=None))
