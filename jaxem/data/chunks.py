"""Reading ahead, in chunks of a steady size."""

import itertools
import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import jax
import numpy as np

from jaxem.data.input import Input, join
from jaxem.kernels import device

T = TypeVar("T")


def rechunk(parts: Iterable[Input], n_rows: int | None = None) -> Iterator[Input]:
    """Chunks of `n_rows`, or of as many as suit the device. Only those that straddle two parts are copied."""
    pending: list[Input] = []
    room = 0
    for part in parts:
        full = n_rows or max(1, device.chunk_values() // part.values.shape[1])
        # The size of a chunk of sequences or of sparse rows is measured in steps or entries.
        ends = None if part.layout is None or n_rows else np.cumsum(np.maximum(part.layout.lengths, 1))
        start, room = 0, room or full
        while start < part.n_rows:
            used = start if ends is None or start == 0 else int(ends[start - 1])
            stop = min(part.n_rows, start + room if ends is None else int(np.searchsorted(ends, used + room)) + 1)
            pending.append(part.part(start, stop))
            start, room = stop, room - ((stop if ends is None else int(ends[stop - 1])) - used)
            if room <= 0:
                yield join(pending)
                pending, room = [], full
    if pending:
        yield join(pending)


def in_background(workers: ThreadPoolExecutor, function: Callable[[], T]) -> Future[T]:
    wide, chosen = jax.enable_x64.value, jax.default_device.value  # Both are set thread by thread.

    def call() -> T:
        with jax.enable_x64(wide), jax.default_device(chosen):
            return function()

    return workers.submit(call)


def ahead(items: Iterator[T]) -> Iterator[T]:
    """Each item is made in another thread while the one before is in use."""
    with ThreadPoolExecutor(1, "jaxem") as workers:
        coming = in_background(workers, lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = in_background(workers, lambda: next(items, None))
            yield item


def paged_in(chunk: Input) -> Input:
    """A CPU computes on a memory map in place, and would otherwise wait for the disk only then."""
    if isinstance(chunk.values, np.ndarray) and chunk.values.flags.c_contiguous:
        chunk.values.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum()
    return chunk


def spool(chunks: Iterable[Input]) -> list[Input]:
    """A copy in a temporary file, which goes when the arrays that map it do."""
    with tempfile.TemporaryFile(prefix="jaxem") as file:

        def write(array: np.ndarray) -> Callable[[], np.ndarray]:
            start, shape, dtype = file.tell(), array.shape, array.dtype
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            return lambda: np.ndarray(shape, dtype, whole, start)

        written = [chunk.map(write) for chunk in chunks]
        file.flush()
        whole = np.memmap(file, np.uint8, "r")
    return [chunk.map(lambda mapped: mapped()) for chunk in written]


def take(shards: list[Input], rows: np.ndarray) -> Input:
    """The sorted `rows` of consecutive shards."""
    cuts = np.searchsorted(rows, [shard.first_row for shard in shards] + [shards[-1].first_row + shards[-1].n_rows])
    spans = zip(shards, itertools.pairwise(cuts), strict=True)
    return join([shard.take(rows[start:stop] - shard.first_row) for shard, (start, stop) in spans if stop > start])
