"""Data whose passes the host drives: because it is streamed, or because other processes hold part of it."""

import functools
import operator
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from jaxem.core.algorithm import BatchSize, Minibatch, count_batches
from jaxem.core.model import Model
from jaxem.core.numbers import float_type
from jaxem.core.rows import Survey
from jaxem.core.trees import is_traced
from jaxem.data import chunks, inspection, sharding
from jaxem.data.dataset import Dataset, place
from jaxem.data.hosts import Hosts
from jaxem.data.input import Input, checksums
from jaxem.data.intake import take_in
from jaxem.data.layout import MAX_ROWS
from jaxem.data.pool import Pool
from jaxem.data.sampling import choose_runs, minibatch
from jaxem.data.stream import Stream
from jaxem.data.survey import survey_of
from jaxem.kernels import device

T = TypeVar("T")


class Census(NamedTuple):
    """What the first pass counts."""

    n_rows: int = 0
    n_counted: int = 0
    """The rows, or the steps, of positive weight."""
    weight: float = 0.0
    n_labeled_chunks: int = 0

    def plus(self, other: "Census") -> "Census":
        return Census(*map(operator.add, self, other))


class Feed:
    """This process's rows are a `Stream`, or are `resident` on its devices. Totals are over all processes."""

    census: Census
    """Known after `study`."""

    def __init__(self, model: Model, source: Stream | Input, mesh: Mesh | None = None) -> None:
        self.hosts, self.mesh = Hosts(mesh), sharding.along_rows(mesh)
        self._model, self._source = model, source
        self._shards = [source] if isinstance(source, Input) else source.shards(model)
        resident = isinstance(source, Input) and not _too_large(source, self.mesh)
        self._resident = place(model, source, mesh) if isinstance(source, Input) and resident else None
        self._own_rows: int | None = None
        self._workers = ThreadPoolExecutor(1, "jaxem")
        self._coming: dict[Any, Future[Dataset | None]] = {}

    @property
    def one_shot(self) -> bool:
        return isinstance(self._source, Stream) and self._source.one_shot

    @property
    def direct(self) -> bool:
        """Whether minibatches can be had without a copy of the data."""
        return self._shards is not None

    def chunks(self, n_rows: int | None = None) -> Iterator[Input]:
        assert self._shards is not None or isinstance(self._source, Stream)
        seen = 0
        for chunk in chunks.rechunk(self._shards or self._source.parts(self._model), n_rows):  # type: ignore[union-attr]
            seen += chunk.n_rows
            yield chunks.paged_in(chunk)
        if self._own_rows not in (None, seen):
            raise ValueError(f"The stream gave {self._own_rows:,} rows on its first pass, and {seen:,} on a later one.")
        self._own_rows = seen

    def placed(self, n_rows: int | None = None) -> Iterator[tuple[Input, Dataset | None]]:
        """Each chunk, and the same on the device unless it has no weight. The first pass checks their values."""
        first = self._own_rows is None
        for chunk, data in chunks.ahead((chunk, self._place(chunk)) for chunk in self.chunks(n_rows)):
            if (
                first
                and data is not None
                and not all(inspection.validate(self._model, part).values for part in _apart(data))
            ):
                inspection.refuse_values(self._model.support(), chunk)
            yield chunk, data

    def study(self, pool_size: Callable[[int], int]) -> tuple[Input, Survey]:
        """Check and count the rows. Return a sample, whose size depends on the columns, and each column's range."""

        def own() -> tuple[Census, list[Any], Survey | None]:
            census, pool, survey = Census(), Pool(pool_size, self.hosts.index), None
            for chunk, data in self.placed():
                census = census.plus(_count(chunk))
                if data is not None:
                    survey = _widest([survey, *(_survey(part) for part in _apart(data))])
                    pool.add(chunk)
            return census, pool.reservoirs, survey

        censuses, reservoirs, surveys = zip(*self.hosts.on_each(own), strict=True)
        self.census, pool = functools.reduce(Census.plus, censuses), Pool(pool_size, 0)
        if len({len(survey.low) for survey in surveys if survey is not None}) > 1:
            raise ValueError("The processes' data differ in their number of columns.")
        for each in reservoirs:
            pool.merge(each)
        return pool.rows(), _widest(list(surveys))

    def total(
        self, function: Callable[[Dataset], T], batch_size: BatchSize = None, which: Minibatch | None = None
    ) -> T:
        """Add up what `function` returns for the parts of a pass, or of one minibatch. The sum is kept in float64."""

        def own() -> Any:
            parts = self.parts() if which is None else _apart(self._minibatch(batch_size, which))
            return functools.reduce(_add, (jax.device_get(function(part)) for part in parts), None)

        return jax.tree.map(lambda leaf: leaf.astype(float_type()), functools.reduce(_add, self.hosts.on_each(own)))

    def checksums(self) -> list[list[int]]:
        return self.hosts.on_each(lambda: checksums(chunks.ahead(self.chunks())))

    def parts(self) -> Iterator[Dataset]:
        """Those of one pass over this process's rows."""
        if self._resident is not None and self._own_rows is not None:
            yield self._resident
        else:
            for _, data in self.placed():
                yield from _apart(data)

    def _place(self, chunk: Input) -> Dataset | None:
        weightless = chunk.weights is not None and not np.any(chunk.weights)
        return None if weightless else place(self._model, chunk, self.mesh, steady=True)

    def _minibatch(self, batch_size: BatchSize, which: Minibatch) -> Dataset | None:
        if self._resident is not None:
            return _minibatch(self._resident, self.census.n_rows, batch_size, which)
        self._shards = self._shards or chunks.spool(self.chunks())
        number, seed = map(int, which)

        def fetch(number: int) -> Future[Dataset | None]:
            batch = Minibatch(np.int32(number), np.uint32(seed))
            return chunks.in_background(self._workers, lambda: self._gather(batch_size, batch))

        wanted = self._coming.get((batch_size, number, seed)) or fetch(number)
        self._coming = {(batch_size, number + 1, seed): fetch(number + 1)}
        return wanted.result()

    def _gather(self, batch_size: BatchSize, which: Minibatch) -> Dataset | None:
        assert self._shards is not None and self._own_rows is not None
        run, slots = jax.device_get(_choose_runs(self._own_rows, self.census.n_rows, batch_size, which))
        starts = (np.arange(len(slots)) * count_batches(self.census.n_rows, batch_size) + slots) * int(run)
        rows = (starts[:, None] + np.arange(run)).ravel()
        # Rows past the end repeat the last, without weight, so that every batch has the same shape.
        batch = chunks.take(self._shards, np.minimum(rows, self._own_rows - 1))
        weights = (rows < self._own_rows) * (1.0 if batch.weights is None else batch.weights)
        return self._place(batch._replace(weights=weights, first_row=int(which.number) * len(rows)))


def receive(model: Model, data: Any, weights: Any = None, labels: Any = None, mesh: Mesh | None = None) -> Input | Feed:
    """What users pass as data: an `Input` if it can lie on this process's devices, and is all there is."""
    mesh = mesh or sharding.mesh_of(data)
    hosts = Hosts(mesh)

    def own() -> Input | Feed:
        if isinstance(data, Stream):
            if weights is not None or labels is not None:
                raise ValueError("A Stream carries its own weights and labels: give them to jaxem.Stream.")
            return Feed(model, data, mesh)
        given = take_in(model, data, weights, labels)
        return Feed(model, given, mesh) if hosts.count > 1 or _too_large(given, mesh) else given

    received: list[Input | Feed] = []
    hosts.on_each(lambda: received.append(own()))
    return received[0]


def _too_large(given: Input, mesh: Mesh | None) -> bool:
    """Whether a host array would take over a third of the devices' memory."""
    if not isinstance(given.values, np.ndarray) or is_traced((given.weights, given.labels)):
        return False
    memory = (device.memory_bytes() or np.inf) * (1 if mesh is None or device.on_cpu() else mesh.size)
    return (
        len(given.values) > MAX_ROWS
        or 3 * given.values.size * min(given.values.itemsize, float_type().itemsize) > memory
    )


def _apart(data: Dataset | None) -> list[Dataset]:
    """Each shape of table then compiles once, and not once for each combination."""
    return [] if data is None else [Dataset((table,), data.mesh) for table in data.tables]


def _add(total: Any, more: Any) -> Any:
    if total is None or more is None:
        return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), more if total is None else total)
    return jax.tree.map(np.add, total, more)


def _count(chunk: Input) -> Census:
    weights = np.broadcast_to(np.asarray(1.0 if chunk.weights is None else chunk.weights, float), chunk.n_rows)
    if chunk.layout is not None and chunk.sequential:
        weights = np.repeat(weights, chunk.layout.lengths)
    return Census(chunk.n_rows, int(np.count_nonzero(weights)), weights.sum(), chunk.labels is not None)


def _widest(surveys: list[Any]) -> Any:
    lows, highs = zip(*jax.device_get([survey for survey in surveys if survey is not None]), strict=True)
    return Survey(np.min(lows, axis=0), np.max(highs, axis=0))


_survey = jax.jit(survey_of)
_choose_runs = jax.jit(choose_runs, static_argnums=(0, 1, 2))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _minibatch(data: Dataset, n_rows: int, batch_size: BatchSize, which: Minibatch) -> Dataset:
    return Dataset(data.each(lambda table, which: minibatch(table, n_rows, batch_size, which), which), data.mesh)
