"""Several processes that each hold part of the data, under `jax.distributed`."""

import pickle
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

T = TypeVar("T")


class Hosts:
    """The processes that `mesh` spans. All must make the same calls, and an error in one is raised in all."""

    def __init__(self, mesh: Mesh | None = None) -> None:
        self.count = len({device.process_index for device in mesh.devices.flat}) if isinstance(mesh, Mesh) else 1
        if self.count not in (1, jax.process_count()):
            raise ValueError(
                f"The mesh spans {self.count} of {jax.process_count()} processes. It must span one, or all."
            )
        self.index = jax.process_index() if self.count > 1 else 0

    def on_each(self, function: Callable[[], T]) -> list[T]:
        """What `function` returns in each process."""
        if self.count == 1:
            return [function()]
        try:
            message = pickle.dumps((None, jax.device_get(function())))
        except Exception as error:
            _exchange(pickle.dumps((f"{type(error).__name__}: {error}", None)))
            raise
        failures, answers = zip(*map(pickle.loads, _exchange(message)), strict=True)
        for number, failure in enumerate(failures):
            if failure is not None:
                raise RuntimeError(f"Process {number} failed with {failure}")
        return list(answers)

    def on_first(self, function: Callable[[], T]) -> T:
        """What `function` returns in the first process, which alone calls it."""
        return self.on_each(lambda: function() if self.index == 0 else None)[0]  # type: ignore[return-value]


def _exchange(message: bytes) -> list[bytes]:
    from jax.experimental.multihost_utils import process_allgather

    try:
        # Each size compiles, so there are few. The padding is never read, since a pickle marks its own end.
        room = 2 ** int(process_allgather(np.int32(len(message).bit_length())).max())
        return [row.tobytes() for row in process_allgather(np.frombuffer(message.ljust(room), np.uint8))]
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise ConnectionError(f"Another process of this fit has died or cannot be reached: {error}") from None
