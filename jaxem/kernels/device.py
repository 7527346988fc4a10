"""What the device in use can hold, and how much work keeps it busy."""

import os

import jax
from jax import Array
from jax.experimental.layout import Layout, with_layout_constraint


def device() -> jax.Device:
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_cpu() -> bool:
    return device().platform == "cpu"


def has_bfloat16_cores() -> bool:
    return device().platform == "gpu" and str(device().compute_capability).split(".")[0] not in ("5", "6", "7")


def memory_bytes() -> int | None:
    """The device's memory, where it can be found out."""
    if on_cpu():
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else None
    return (device().memory_stats() or {}).get("bytes_limit")


def chunk_values() -> int:
    """How many values of a stream to move to the device at a time."""
    return 2**23 if on_cpu() else 2**26


def as_stored(rows: Array) -> Array:
    """Pin the layout of rows cut from the data. A GPU's compiler would else transpose all the data to suit them."""
    return rows if on_cpu() else with_layout_constraint(rows, Layout(tuple(range(rows.ndim))))


def block_rows(width: int) -> int:
    """Rows in a block that holds `width` floats a row: what fits a CPU's cache, or outlasts a GPU's launches."""
    # On a CPU, narrow rows need longer blocks to outlast the waking of its threads.
    longest = 2**15 if width <= 32 else max(2**12, 2**19 // width)
    floats, fewest, most = (2**21, 128, longest) if on_cpu() else (2**26, 1024, 2**17)
    return max(1, min(fewest, 16 * floats // width), min(most, floats // width))


def blocks_at_once(width: int) -> int:
    """The products of a narrow block are too small to split among a CPU's cores, but two blocks' can overlap."""
    return 2 if on_cpu() and width <= 160 else 1


def blocks_side_by_side(n_rows: int) -> int | None:
    """How many small blocks to vectorize, where each has parameters of its own."""
    return None if on_cpu() else max(1, 2**18 // n_rows)


def group_size(n_restarts: int, n_rows: int, width: int) -> int:
    """How many restarts to vectorize: the most that divide them evenly and whose blocks fit together."""
    floats = 2**19 if on_cpu() else 2**28
    fitting = max(1, floats // (min(n_rows, block_rows(width)) * width))
    return max(size for size in range(1, min(n_restarts, fitting) + 1) if n_restarts % size == 0)
