"""Streaming a file of up to 12.8 GB, beside the same rows in memory. It reads memory use from Linux's /proc."""

import re
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np

from bench import report
from bench.race import timed, worker
from bench.synthetic import Gaussians, gaussians

N_COLUMNS, N_COMPONENTS, UNIT = 32, 64, 10_000_000


def streaming(folder: Path) -> str:
    task, rows = gaussians("diag", UNIT, N_COLUMNS, N_COMPONENTS), []
    with tempfile.TemporaryDirectory() as scratch:
        for copies, streamed in ((1, False), (1, True), (10, True)):
            path = _write(Path(scratch, "rows.npy"), task.x, copies)
            with worker() as call:
                per_pass, default, peak = call(_measure, path, task.start, streamed, timeout=900)
            rate = copies * UNIT / per_pass
            rows.append([f"{10 * copies}M, {'streamed' if streamed else 'in memory'}", per_pass, rate, default, peak])
    cells = [
        [name, f"{per_pass:.2f}", f"{rate / 1e6:.1f}M", f"**{rate / rows[0][2]:.0%}**", f"{default:.0f}", f"{peak:.2f}"]
        for name, per_pass, rate, default, peak in rows
    ]
    with worker() as call:
        reading, arithmetic = call(_rates)
    return (
        report.table(["rows", "s a pass", "rows a second", "of in memory", "default fit, s", "peak GB"], cells)
        + f"\n\nThe same hardware reads memory at {reading / 1e9:.0f} GB/s, and multiplies large matrices at "
        f"{arithmetic / 1e9:.0f} GFLOP/s. For 100M rows, the [cost model](#what-a-pass-costs) gives "
        f"{10 * UNIT * N_COLUMNS * 4 / reading:.1f} s of reading and "
        f"{40 * UNIT * N_COMPONENTS * (2 * N_COLUMNS + 1) / arithmetic:.1f} s of products."
    )


def _rates() -> tuple[float, float]:
    import jax.numpy as jnp

    values, matrix = np.ones(2**27, np.float32), jnp.ones((2048, 2048))
    reading = min(timed(values.max)[0] for _ in range(3))
    multiplying = min(timed(lambda: (matrix @ matrix).block_until_ready())[0] for _ in range(5))
    return values.nbytes / reading, 2 * len(matrix) ** 3 / multiplying


def _write(path: Path, x: np.ndarray, copies: int) -> Path:
    file = np.lib.format.open_memmap(path, "w+", np.float32, (copies * UNIT, N_COLUMNS))
    file.reshape(copies, UNIT, N_COLUMNS)[:] = x
    file.flush()
    return path


def _measure(path: Path, start: Gaussians, streamed: bool) -> tuple[float, float, float]:
    import jax

    import jaxem

    peak = [0.0]

    def watch() -> None:  # Anonymous memory leaves out the file's cached pages.
        while found := re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text()):
            peak[0] = max(peak[0], int(found[1]) * 1024 / 1e9)
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    model = jaxem.Mixture(jaxem.Gaussian("diag"), N_COMPONENTS)
    data: Any = jaxem.Stream(path) if streamed else jax.device_put(np.load(path))
    init = jaxem.MixtureParams(start.weights, jaxem.GaussianParams(*start[1:]))

    default = timed(lambda: jax.block_until_ready(jaxem.fit(model, data)))[0]
    options = {"algorithm": jaxem.batch_em(), "init": init, "tol": 0}
    return (_streamed_pass if streamed else _pass_in_memory)(model, data, options), default, peak[0]


def _pass_in_memory(model: Any, data: Any, options: dict[str, Any]) -> float:
    import jaxem

    _, short, long = (
        timed(lambda n=n: float(jaxem.fit(model, data, max_passes=n, **options).passes))[0] for n in (1, 1, 7)
    )
    return (long - short) / 6


def _streamed_pass(model: Any, data: Any, options: dict[str, Any]) -> float:
    """Between two results there is a pass for the step, and on a stream one just like it that scores the step."""
    import jaxem

    moments = [
        (float(each.passes), time.perf_counter())[1] for each in jaxem.iterate(model, data, max_passes=2, **options)
    ]
    return (moments[1] - moments[0]) / 2
