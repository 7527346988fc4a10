"""The tables of `python -m bench gpu`."""

import functools
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bench import gaussian_peers, report
from bench.gpu import card, workloads
from bench.gpu.peers import PEERS
from bench.gpu.timing import Job, Timing, heat
from bench.race import worker
from bench.synthetic import Task, gaussians

Shape = tuple[str, int, int, int]

SECONDS = 450
"""Whatever is not done by then is left out."""
PEER_SECONDS = 25

MILLION, TEN_MILLION, CHAINS = ("diag", 10**6, 32, 32), ("diag", 10**7, 32, 32), ("diag", 10**6, 8, 16)
TARGETS = {
    MILLION: 0.25,
    TEN_MILLION: 1.5,
    ("diag", 10**6, 32, 1024): 4,
    ("full", 10**7, 16, 32): 3,
    ("diag", 10**6, 768, 4096): 190,
}
"""What we aim at on an H100, in milliseconds an iteration."""
WORKLOADS = {
    "a whole default fit": (workloads.default_fit, TEN_MILLION),
    "a pass of 16 restarts": (workloads.restarts, MILLION),
    "a pass of k-means": (workloads.kmeans, TEN_MILLION),
    "a pass of stepwise EM": (workloads.stepwise, TEN_MILLION),
    "a pass of an HMM over sequences of 1,000": (workloads.hmm, CHAINS),
    "a pass streamed from the host": (workloads.streaming, TEN_MILLION),
}


def gpu(folder: Path) -> str:
    deadline = time.monotonic() + SECONDS
    os.environ["SCIPY_ARRAY_API"] = "1"
    with worker() as call:
        device = call(card.identify)
        rates = call(card.rates, 8192 if device.present else 256)
    paths = {"kernel": True, "XLA": False} if device.runs_kernel else {"XLA": False}
    targets = list(TARGETS) if device.present else list({shape[0]: shape for shape in TARGETS}.values())
    shapes = [*{*targets, *(shape for _, shape in WORKLOADS.values())}]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as threads:
        tasks = threads.map(functools.partial(_task, Path(scratch), device.present), shapes)
        timings = _time(dict(zip(shapes, tasks, strict=True)), targets, paths, deadline)
    tables = rates, _targets(timings, targets, [*paths]), _others(timings, [*paths])
    return only_from_a_card(device, "\n\n".join(tables))


def _time(tasks: dict[Shape, Task], targets: list[Shape], paths: dict[str, bool], deadline: float) -> dict:
    jobs = {(shape, path): Job(gaussian_peers.jaxem_, tasks[shape], paths[path]) for shape in targets for path in paths}
    timings = heat(jobs, deadline)
    jobs = {
        (name, path): Job(contender, tasks[shape], paths[path], whole=contender is workloads.default_fit)
        for name, (contender, shape) in WORKLOADS.items()
        for path in paths
    }
    timings |= heat(jobs, deadline - SECONDS / 4)  # The rest is kept for the peers.
    for shape in targets:
        for name, peer in PEERS.items():  # One at a time, since each may want all the memory.
            timings |= heat({(shape, name): Job(peer, tasks[shape])}, min(deadline, time.monotonic() + PEER_SECONDS))
    return timings


def only_from_a_card(device: card.Card, text: str) -> str:
    if not device.present:
        print(f"{text}\n\nThere is no card. These figures, from tiny data on a CPU, mean nothing and are not saved.")
        raise SystemExit
    return text


def tiny(shape: Shape) -> Shape:
    return shape[0], 2000, 4, 3


def _task(scratch: Path, full_size: bool, shape: Shape) -> Task:
    task, path = gaussians(*(shape if full_size else tiny(shape))), scratch / f"{'-'.join(map(str, shape))}.npy"
    np.save(path, task.x)
    return task._replace(x=path)


def _targets(timings: dict, targets: list[Shape], paths: list[str]) -> str:
    rows = []
    for shape in targets:
        cells = [_cell(timings[shape, name], timings[shape, "XLA"]) for name in (*paths, *PEERS)]
        ours, theirs = (
            [timings[shape, name].seconds for name in names if not timings[shape, name].problem]
            for names in (paths, PEERS)
        )
        speedup = f"**{min(theirs) / min(ours):.1f}×**" if ours and theirs else ""
        rows.append([report.shape(*shape), TARGETS[shape], *cells, speedup])
    table = report.table(["ms an iteration", "target on an H100", *paths, *PEERS, "speed-up"], rows)
    return f"{table}\n\n† After two iterations, some mean is over 0.01 from that of the XLA path."


def _others(timings: dict, paths: list[str]) -> str:
    rows = [
        [name, report.shape(*shape), *(_cell(timings[name, path]) for path in paths)]
        for name, (_, shape) in WORKLOADS.items()
    ]
    return report.table(["ms", "data", *paths], rows)


def _cell(timing: Timing, reference: Timing = Timing()) -> str:
    if timing.problem:
        return timing.problem
    agrees = reference.fitted is None or np.allclose(
        np.ravel(timing.fitted.means), reference.fitted.means.ravel(), 0, 0.01
    )
    return report.figure(1e3 * timing.seconds) + ("" if agrees else " †")
