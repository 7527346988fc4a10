"""Sequences of any lengths."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any, Self

import jax
import numpy as np

from jaxem.core.trees import is_traced
from jaxem.data.arrays import as_numbers, library


@jax.tree_util.register_pytree_node_class
class Sequences:
    """Arrays of shape (steps, columns) or (steps,), stored end to end in `values`. It reads like a list of them.

    Examples:
        >>> sequences = jaxem.Sequences([[0, 1, 1], [1]])
        >>> len(sequences), sequences.lengths.tolist(), sequences[1].tolist()
        (2, [3, 1], [1])
    """

    values: Any
    lengths: Any
    span: int | None = None
    """The steps that each sequence takes up in `values`, if they are padded."""

    def __init__(self, arrays: Iterable[Any]) -> None:
        parts = [as_numbers(f"Sequence {number}", each) for number, each in enumerate(arrays)]
        if not parts:
            raise ValueError("data has no sequences.")
        for number, part in enumerate(parts):
            if part.ndim == 0 or len(part) == 0:
                raise ValueError(f"Sequence {number} has no steps.")
            if part.shape[1:] != parts[0].shape[1:]:
                raise ValueError(f"Sequence {number} has shape {part.shape}, unlike the first, {parts[0].shape}.")
        self.values = library(*parts).concatenate(parts)
        self.lengths = np.array([len(part) for part in parts])

    @classmethod
    def concatenated(cls, values: Any, lengths: Any) -> Self:
        """From the steps of all sequences in one array, as hmmlearn takes them."""
        values, lengths = as_numbers("values", values), _as_lengths(lengths)
        if is_traced(lengths):
            raise TypeError("These lengths set shapes, so they cannot be traced. Those of Sequences.padded can.")
        if values.shape[:1] != (lengths.sum(),):
            raise ValueError(f"The lengths add up to {lengths.sum()}, but values has shape {values.shape}.")
        return cls.tree_unflatten((None, None), (values, lengths))

    @classmethod
    def padded(cls, values: Any, lengths: Any) -> Self:
        """From an array of shape (sequences, steps, ...). What follows each sequence's length may be anything."""
        values, lengths = as_numbers("values", values), _as_lengths(lengths)
        if values.ndim < 2 or len(values) != len(lengths):
            raise ValueError(f"values must have shape ({len(lengths)}, steps, ...), not {values.shape}.")
        if not is_traced(lengths) and lengths.max() > values.shape[1]:
            raise ValueError(f"Sequence {lengths.argmax()} has length {lengths.max()}, in {values.shape[1]} steps.")
        return cls.tree_unflatten((values.shape[1], None), (values.reshape(-1, *values.shape[2:]), lengths))

    def packed(self) -> Self:
        """Without padding, unless `jit` hides the lengths."""
        if self.span is None or is_traced(self.lengths):
            return self
        real = (np.arange(self.span) < np.asarray(self.lengths)[:, None]).ravel()
        return self.concatenated(self.values if real.all() else self.values[np.flatnonzero(real)], self.lengths)

    def holding(self, values: Any) -> Self:
        """The same sequences, with other values for their steps."""
        return self.tree_unflatten((self.span, None), (values, self.lengths))

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths if self.span is None else self.span * np.arange(len(self))

    def steps_of(self, sequences: Any) -> np.ndarray:
        """Where in `values` the steps of some `sequences` are."""
        lengths = np.asarray(self.lengths)[sequences]
        return np.repeat(self.starts[sequences] - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            start = self.starts[operator.index(index)]
            return self.values[start : start + self.lengths[index]]
        return self.tree_unflatten((None, None), (self.values[self.steps_of(index)], np.asarray(self.lengths)[index]))

    def __iter__(self) -> Iterator[Any]:
        values = self.values if is_traced(self.values) else np.asarray(self.values)
        return (values[start : start + n] for start, n in zip(self.starts, np.asarray(self.lengths), strict=True))

    def __repr__(self) -> str:
        return f"Sequences(values={self.values!r}, lengths={self.lengths!r})"

    def tree_flatten(self) -> tuple[tuple[Any, Any], tuple[int | None, bytes | None]]:
        if self.span is None:
            return (self.values, None), (None, self.lengths.tobytes())
        return (self.values, self.lengths), (self.span, None)

    @classmethod
    def tree_unflatten(cls, fixed: tuple[int | None, bytes | None], children: tuple[Any, Any]) -> Self:
        sequences = object.__new__(cls)
        sequences.span, sequences.values = fixed[0], children[0]
        sequences.lengths = children[1] if fixed[1] is None else np.frombuffer(fixed[1], np.int64)
        return sequences


def as_sequences(data: Any, name: str = "data", step_axes: int = 1) -> Sequences:
    """A list holds sequences. An array is one sequence, unless it has an axis more than the `step_axes` of a step."""
    if isinstance(data, Sequences):
        return data.packed()
    if isinstance(data, list | tuple) and (not data or np.ndim(data[0]) > 0):
        return Sequences(data)
    array = as_numbers(name, data)
    if array.ndim == 0 or 0 in array.shape:
        raise ValueError(f"{name} has no steps: its shape is {array.shape}.")
    array = array if array.ndim > step_axes + 1 else array[None]
    return Sequences.padded(array, np.full(len(array), array.shape[1])).packed()


def in_form_of(data: Any, answers: Sequences) -> Any:
    """Answers for each step, as an array if `data` was one."""
    if isinstance(data, Sequences) or (isinstance(data, list | tuple) and np.ndim(data[0]) > 0):
        return answers
    values = answers.values
    return values.reshape(len(answers), -1, *values.shape[1:]) if np.ndim(data) == 3 else values


def _as_lengths(lengths: Any) -> Any:
    lengths = as_numbers("lengths", lengths)
    if lengths.ndim != 1 or len(lengths) == 0 or lengths.dtype.kind not in "iu":
        raise ValueError("lengths must be a list of whole numbers, one for each sequence.")
    if is_traced(lengths):
        return lengths
    if lengths.min() < 1:
        raise ValueError(f"Sequence {lengths.argmin()} has no steps: its length is {lengths.min()}.")
    return np.asarray(lengths, np.int64)
