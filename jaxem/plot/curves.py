"""How fits went, and how they compare."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxem.analysis.comparison import Comparison
from jaxem.analysis.selection import Selection
from jaxem.core.checks import check_choice
from jaxem.core.status import Status
from jaxem.fitting.result import Result
from jaxem.plot.style import literal, palette, prepare


def convergence(result: Result, *, ax: Axes | None = None) -> Axes:
    """The objective of each restart, pass by pass. The default recipe's search comes before the first pass."""
    assert result.restarts is not None
    ax, runs = prepare(ax, "passes", "objective"), result.restarts
    objectives, statuses = np.asarray(runs.objective), np.asarray(runs.status_code)
    winner = np.argmax((objectives == float(result.objective)) & (statuses == result.status))
    lines = {}
    for run, (passes, seen, last) in enumerate(zip(*map(np.asarray, (*runs.history, runs.passes)), strict=True)):
        if run == winner:
            label, color = "returned", "C0"
        elif statuses[run] > Status.MAX_SECONDS:
            label, color = str(Status(statuses[run])), "C3"
        else:
            label, color = "other restarts", "0.65"
        made = ~np.isnan(passes)
        curve = [*passes[made], last], [*seen[made], objectives[run]]
        [lines[label]] = ax.plot(
            *curve, color=color, marker="o", markevery=[-1], markersize=4, zorder=2 + (run == winner)
        )
    # Runs that start at their optimum should look flat, and not fill the picture with rounding error.
    ax.update_datalim([(0, objectives[winner] * (1 + margin)) for margin in (-1e-4, 1e-4)])
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.legend(lines.values(), lines, frameon=False)
    return ax


def comparison(race: Comparison, *, by: str = "passes", ax: Axes | None = None) -> Axes:
    """How far below batch EM's optimum each run of `compare` is, by `"passes"` or by `"seconds"`."""
    check_choice("axis", by, ("passes", "seconds"))
    ax = prepare(ax, by, "nats a row below batch EM's optimum")
    # Both scales are logarithmic but near 0, where every run starts, and where some end up better than batch EM.
    first_step = min(filter(None, (getattr(point, by) for point in race.points)), default=1)
    ax.set_xscale("symlog", linthresh=_power_below(first_step), linscale=0.3)
    ax.set_yscale("symlog", linthresh=_power_below(race.within) / 10)
    names, lines = [row["algorithm"] for row in race.summary()], {}
    for name, color in zip(names, palette(len(names)), strict=True):
        for start, optimum in enumerate(race.optima):
            points = [point for point in race.points if (point.algorithm, point.start) == (name, start)]
            gaps = [(optimum - point.log_likelihood) / race.nat for point in points]
            [lines[literal(name)]] = ax.plot([getattr(point, by) for point in points], gaps, color=color, alpha=0.85)
    ax.axhline(race.within, color="0.6", linestyle=":")
    ax.set_xlim(left=0)
    ax.legend(lines.values(), lines, frameon=False)
    return ax


def selection(choice: Selection, *, ax: Axes | None = None) -> Axes:
    """The criterion of `select` by the number of components, with a line for each kind of model. Lower is better."""
    title = "−2 × held-out log-likelihood" if choice.criterion == "held_out" else choice.criterion.upper()
    ax, records = prepare(ax, "components", title), choice.records()
    for kind in dict.fromkeys(record["model"] for record in records):
        points = sorted(
            (record["n_components"], record[choice.criterion]) for record in records if record["model"] == kind
        )
        ax.plot(*zip(*points, strict=True), marker="o", markersize=4, label=kind)
    spurious = [
        (each.model.n_components, each.score) for each in choice.candidates if each.result.status >= Status.COLLAPSED
    ]
    if spurious:
        ax.plot(*zip(*spurious, strict=True), "x", markersize=9, color="C3", label="collapsed")
    ax.plot(choice.model.n_components, choice.best.score, "ko", markersize=13, fillstyle="none", label="best")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.legend(frameon=False)
    return ax


def _power_below(value: float) -> float:
    return 10.0 ** np.floor(np.log10(value))
