"""Timing the sweep's cases, and their tables. It reads memory use from Linux's /proc."""

import contextlib
import importlib
import math
import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bench import report
from bench.race import describe, timed, worker
from bench.sweep import data
from bench.sweep.cases import GROUPS, Call, Case

HEADER = ["case", "columns, K", "small", "medium", "large", "rows", "10× rows", "peak GB", "peer, over jaxem"]
LEAD = 1.5
"""A peer is stopped once it has taken this many times as long as jaxem, and a second more."""
LONGEST_SECONDS = 150

_prepared: Callable[[], Any]


class Times(NamedTuple):
    cold: float
    warm: float
    peak_bytes: int


def sweep(folder: Path) -> str:
    """`JAXEM_SWEEP` may hold a regular expression, to run only the cases whose names or groups match it."""
    wanted, tables = re.compile(os.environ.get("JAXEM_SWEEP", "")), []
    with tempfile.TemporaryDirectory() as scratch:
        for title, cases in GROUPS.items():
            rows = [_row(case, Path(scratch)) for case in cases if wanted.search(f"{title}: {case.name}")]
            tables.append(f"### {title}\n\n{report.table(HEADER, rows)}")
    return "\n\n".join(tables)


def _row(case: Case, scratch: Path) -> list[str]:
    sizes = case.shape.sizes
    inputs = [data.write(scratch, case.shape, n_rows) for n_rows in sizes]
    row = [case.name, f"{case.shape.n_columns}, {case.shape.n_components}"]
    try:
        with worker() as call:
            times = [call(_measure, case.ours, each, timeout=2 * LONGEST_SECONDS) for each in inputs]
    except Exception as error:
        return [*row, describe(case.name, error), *[""] * 6]
    growth = (times[2].warm / times[1].warm) ** (1 / math.log10(sizes[2] / sizes[1]))
    row += [f"{each.cold:.1f} / {report.figure(each.warm, 2)}" for each in times]
    row += [f"{sizes[2] / 1e6:.2g}M", f"{growth:.1f}×", f"{times[2].peak_bytes / 1e9:.1f}"]
    ratios = {name: list(_ratios(peer, inputs, times)) for name, peer in case.peers.items()}
    fastest = min(ratios, key=lambda name: ratios[name][::-1], default=None)
    row.append("" if fastest is None else f"{fastest}: {', '.join(text for _, text in ratios[fastest])}")
    print(*row, sep=" | ", flush=True)
    return row


def _ratios(peer: Call, inputs: list[data.Input], times: list[Times]) -> Iterator[tuple[float, str]]:
    """The peer's warm time over jaxem's, at each size. Stopping a peer ends its process."""
    compiles = peer.function == "gmmx"
    with contextlib.ExitStack() as stack:
        call = stack.enter_context(worker())
        for given, ours in zip(inputs, times, strict=True):
            patience = LEAD * ours.warm + 1
            try:
                call(_prepare, "peers", peer, given)
                seconds = call(_time, timeout=patience + (5 if compiles or given is not inputs[-1] else 0))
                if compiles or seconds < patience:
                    seconds = min(seconds, call(_time))
                yield seconds / ours.warm, report.figure(seconds / ours.warm, 2)
            except multiprocessing.TimeoutError:
                yield math.inf, f"over {report.figure(patience / ours.warm, 2)}"
                stack.close()
                call = stack.enter_context(worker())
            except Exception as error:
                yield math.inf, describe(peer.function, error)


def _measure(ours: Call, given: data.Input) -> Times:
    _prepare("ours", ours, given)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    cold, warm = _time(), [_time()]
    while sum(warm) < 0.3:
        warm.append(_time())
    return Times(cold, min(warm), 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]))


def _prepare(side: str, call: Call, given: data.Input) -> None:
    global _prepared
    contender = getattr(importlib.import_module(f"bench.sweep.{side}"), call.function)
    _prepared = contender(call.subject, given, **call.options)


def _time() -> float:
    return timed(_prepared)[0]
