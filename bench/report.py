"""Tables and charts for the docs."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bench.race import worker

LIBRARIES = (
    "jax",
    "scikit-learn",
    "gmmx",
    "pomegranate",
    "torchgmm",
    "torch",
    "bkmeans",
    "stepmix",
    "dynamax",
    "hmmlearn",
)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def figure(value: float, digits: int = 3) -> str:
    """So many significant digits, without an exponent."""
    return f"{float(f'{value:.{digits}g}'):,g}" if abs(value) < 1000 else f"{value:,.0f}"


def shape(covariance: str, n_rows: int, n_columns: int, n_components: int) -> str:
    rows = f"{n_rows / 1e6:g}M" if n_rows >= 1e6 else f"{n_rows / 1e3:g}k"
    return f"{covariance}, {rows} × {n_columns}, K = {n_components}".removeprefix(", ")


def versions() -> str:
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    libraries = ", ".join(f"{name} {installed[name]}" for name in LIBRARIES if name in installed)
    return f"The tables were made with Python {platform.python_version()}, {libraries}."


def setup() -> str:
    with worker() as call:
        return f"Measured on {call(_device)}, with jax {importlib.metadata.version('jax')}."


def reference_data(name: str) -> Path:
    if "JAXEM_REFERENCE_DATA" not in os.environ:
        raise RuntimeError(f"Set JAXEM_REFERENCE_DATA to a folder that holds {name}.")
    return Path(os.environ["JAXEM_REFERENCE_DATA"], name)


def publish(page: Path, name: str, text: str) -> None:
    """Replace what stands between the markers of suite `name`."""
    pattern = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(pattern.sub(lambda match: f"{match[1]}{text}\n{match[2]}", page.read_text("utf-8")), "utf-8")


def new_chart(n_panels: int, size: tuple[float, float]) -> tuple[Any, Any]:
    from matplotlib.figure import Figure

    chart = Figure(figsize=size, layout="constrained")
    panels = chart.subplots(1, n_panels, sharey=True, squeeze=False)[0]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return chart, panels


def _device() -> str:
    import jax

    device = jax.devices()[0]
    if device.platform != "cpu":
        return device.device_kind
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    return f"{os.cpu_count()} CPU cores ({named[1] if named else platform.machine()})"
