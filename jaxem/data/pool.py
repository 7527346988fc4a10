"""A random sample of a stream whose length is not known, by priority sampling (Duffield, Lund and Thorup, 2007)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxem.data.input import Input, join


class Reservoir(NamedTuple):
    """The rows whose priority, a weight divided by a uniform draw, is above a threshold."""

    rows: tuple[Input, ...] = ()
    priorities: tuple[np.ndarray, ...] = ()
    threshold: float = 0.0

    def merged(self, other: "Reservoir", size: int) -> "Reservoir":
        """The best of both that fit in `size` rows or steps, and at least one."""
        rows, threshold = self.rows + other.rows, max(self.threshold, other.threshold)
        joined, priorities = join(rows), np.concatenate(self.priorities + other.priorities)
        order = np.argsort(-priorities)
        lengths = joined.layout.lengths if joined.layout is not None and joined.sequential else np.ones(len(order))
        n_kept = max(1, int(np.searchsorted(np.cumsum(lengths[order]), size, "right")))
        threshold = max([threshold, *priorities[order[n_kept : n_kept + 1]]])
        kept = np.flatnonzero(priorities > threshold) if priorities.max() > threshold else order[:1]
        return Reservoir((joined.take(kept),), (priorities[kept],), threshold)


class Pool:
    """Labelled rows have a reservoir of their own, so that a few are not missed."""

    def __init__(self, size: Callable[[int], int], seed: int) -> None:
        """`size` gives the rows, or steps, to keep of data with so many columns."""
        self._size, self._random = size, np.random.default_rng(seed)
        self.reservoirs = [Reservoir(), Reservoir()]

    def add(self, chunk: Input) -> None:
        chunk, size = chunk.map(np.asarray), self._size(chunk.n_columns)
        priorities = (1 if chunk.weights is None else chunk.weights) / (1 - self._random.random(chunk.n_rows))
        labeled = np.zeros(1, bool) if chunk.labels is None else chunk.labels >= 0
        if chunk.labels is not None and chunk.layout is not None and chunk.sequential:
            labeled = np.logical_or.reduceat(labeled, chunk.layout.starts)

        def candidates(kind: np.ndarray, threshold: float) -> Reservoir:
            rows = np.flatnonzero(kind & (priorities > threshold))
            if len(rows) > size + 1:
                rows = np.sort(rows[np.argpartition(-priorities[rows], size)[: size + 1]])
            return Reservoir((chunk.take(rows),), (priorities[rows],)) if len(rows) else Reservoir()

        self.merge(
            [candidates(kind, own.threshold) for kind, own in zip((~labeled, labeled), self.reservoirs, strict=True)]
        )

    def merge(self, reservoirs: list[Reservoir]) -> None:
        for number, other in enumerate(reservoirs):
            if other.rows:
                self.reservoirs[number] = self.reservoirs[number].merged(other, self._size(other.rows[0].n_columns))

    def rows(self) -> Input:
        """With weights that make them stand for all."""
        parts = [
            rows._replace(weights=np.maximum(np.ones(rows.n_rows) if rows.weights is None else rows.weights, threshold))
            for kept, _, threshold in self.reservoirs
            for rows in kept
        ]
        if not parts:
            raise ValueError("All weights are zero.")
        return join(parts)._replace(first_row=0)
