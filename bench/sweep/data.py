"""The sweep's data: clusters that overlap a little, in each family's kind of values."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

PASSES = 5
N_CATEGORIES = 7
LENGTH = 43
"""Of the longest sequence. A sequence model's rows are its steps."""


class Shape(NamedTuple):
    n_columns: int = 5
    n_components: int = 7
    values: str = "real"
    most_rows: int = 10_000_019
    """Less where the data or the work would be out of proportion to the other cases'."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return max(301, 2 * self.n_components + 1), min(100_003, self.most_rows // 10), self.most_rows


class Input(NamedTuple):
    """What a contender is given. The rows are in a file, since they pass between processes."""

    path: Path
    k: int

    def rows(self) -> np.ndarray:
        return np.load(self.path)

    def lengths(self, longest: int = LENGTH) -> np.ndarray:
        """Of sequences that add up to the rows."""
        n = len(np.load(self.path, mmap_mode="r"))
        ends = np.cumsum(np.random.default_rng(0).integers(longest // 3, longest + 1, n))
        return np.diff([0, *ends[ends < n], n])

    def sequences(self, longest: int = LENGTH) -> Any:
        import jaxem

        return jaxem.Sequences.concatenated(self.rows(), self.lengths(longest))

    def csv(self) -> Path:
        import pyarrow.csv

        path = self.path.with_suffix(".csv")
        if not path.exists():
            pyarrow.csv.write_csv(pyarrow.table({f"x{n}": each for n, each in enumerate(self.rows().T)}), path)
        return path


@functools.cache
def write(folder: Path, shape: Shape, n_rows: int) -> Input:
    path = folder / f"{shape.values}-{n_rows}-{shape.n_columns}-{shape.n_components}.npy"
    np.save(path, _draw(shape, n_rows))
    return Input(path, shape.n_components)


def _draw(shape: Shape, n_rows: int) -> np.ndarray:
    rng = np.random.default_rng(1)
    means = rng.normal(0, 5 / shape.n_columns**0.4, (shape.n_components, shape.n_columns)).astype(np.float32)
    x = rng.standard_normal((n_rows, shape.n_columns), np.float32)
    x += means[np.repeat(rng.integers(shape.n_components, size=n_rows // 5 + 1), 5)[:n_rows]]
    match shape.values:
        case "gaps":
            x[rng.random(x.shape, np.float32) < 0.05] = np.nan
        case "positive":
            return np.exp(x / 4)
        case "counts":
            return np.floor(np.abs(x) * 2)
        case "binary":
            return (x > 0).astype(np.int8)
        case "categories":
            return np.clip(x + N_CATEGORIES / 2, 0, N_CATEGORIES - 1).astype(np.int8)
    return x
