"""Whole processes: a first small fit, and the command's time on a small file and memory on a large one."""

import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench import report
from bench.synthetic import gaussians

ROUNDS = 5
LARGE_BYTES = 2 * 10**9
JAXEM = sys.executable, "-m", "jaxem.cli"
SCIKIT_LEARN = """
import sys, numpy, sklearn.mixture
x = numpy.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
print(sklearn.mixture.GaussianMixture(3, random_state=0).fit(x).means_)
"""
FIRST_FITS = {
    "jaxem": "import jaxem; print(jaxem.fit(jaxem.Mixture(jaxem.Gaussian(), 2), x).params.components.mean)",
    "gmmx": "import gmmx; print(gmmx.GaussianMixtureSKLearn(2).fit(x).means_)",
    "scikit-learn": "import sklearn.mixture; print(sklearn.mixture.GaussianMixture(2).fit(x).means_)",
}


def first_fit(folder: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        np.save(path := Path(scratch, "x.npy"), gaussians("full", 272, 2, 2).x)
        scripts = [f"import sys, numpy; x = numpy.load(sys.argv[1]); {each}" for each in FIRST_FITS.values()]
        rounds = [[_run((sys.executable, "-c", each, path), scratch)[0] for each in scripts] for _ in range(ROUNDS)]
    seconds = np.median(rounds, axis=0)
    row = [*(f"{each:.2f}" for each in seconds), f"**{seconds[0] / seconds[1]:.2f}×**"]
    return report.table([*FIRST_FITS, "jaxem over gmmx"], [row])


def small_file(folder: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        path = _write(Path(scratch), gaussians("full", 344, 4, 3).x, 1)
        commands = {
            "`jaxem fit`, repeated": (*JAXEM, "fit", path, "-k", "3"),
            "scikit-learn, with its defaults": (sys.executable, "-c", SCIKIT_LEARN, path),
            "`jaxem --help`": (*JAXEM, "--help"),
        }
        first, *rest = ([_run(each, scratch)[0] for each in commands.values()] for _ in range(1 + ROUNDS))
    seconds = dict(zip(commands, map(statistics.median, zip(*rest, strict=True)), strict=True))
    rows = {"`jaxem fit`, the first time": first[0], **seconds}.items()
    ours, theirs, _ = seconds.values()
    return (
        f"{report.table(['process', 'seconds'], [(name, f'{value:.2f}') for name, value in rows])}\n\nThree full "
        f"Gaussians on 344 × 4 values; medians of {ROUNDS}. The repeated fit takes **{ours / theirs:.2f}×** "
        "scikit-learn's time."
    )


def large_file(folder: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        path = _write(Path(scratch), gaussians("full", 100_000, 16, 8).x, LARGE_BYTES)
        seconds, peak = _run((*JAXEM, "fit", path, "-k", "8"), scratch)
        row = (
            f"{path.stat().st_size / 1e9:.2f} GB of CSV, 16 columns, K = 8",
            f"{seconds:.0f}",
            f"**{peak / 1e9:.2f} GB**",
        )
    return report.table(["`jaxem fit`", "seconds, with compilation", "peak resident memory"], [row])


def _write(folder: Path, x: np.ndarray, least_bytes: int) -> Path:
    """The rows, as many times over as it takes."""
    path, rows = folder / "table.csv", io.BytesIO()
    np.savetxt(rows, x, "%.6f", ",")
    with path.open("wb") as file:
        file.write(",".join(f"x{n}" for n in range(x.shape[1])).encode() + b"\n")
        file.writelines([rows.getvalue()] * -(-least_bytes // rows.tell()))
    return path


def _run(command: tuple[str | Path, ...], cache: str) -> tuple[float, int]:
    """The seconds, and the peak memory in bytes."""
    # An installed package has its bytecode.
    settings = os.environ | {"XDG_CACHE_HOME": cache, "PYTHONDONTWRITEBYTECODE": ""}
    started, process = time.perf_counter(), subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
