"""Describing a fit, as JSON and as text made from that JSON."""

import json
import math
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import jaxem
from jaxem.analysis.text import model_name, tabulate
from jaxem.cli.fitted import Fitted
from jaxem.cli.tables import Column

MOST_LINES = 60
ADVICE = {
    "max_passes": "The fit had not converged. Raise --max-passes.",
    "max_seconds": "The fit had not converged. Raise --max-seconds.",
    "coincident": "Two components are all but equal. Try a smaller -k.",
    "collapsed": "A component has no spread in some direction, which inflates the log-likelihood. Try a smaller -k, "
    "or --categories for a column with few values.",
}


def report(fitted: Fitted, as_json: bool) -> None:
    summary = summarize(fitted)
    print(json.dumps(summary, indent=2) if as_json else "\n\n".join(_paragraphs(summary)))


def summarize(fitted: Fitted) -> dict[str, Any]:
    (model, params, facts), profile = fitted, fitted.profile
    deviation = profile.deviation

    def describe(component: int, position: int, column: Column) -> dict[str, Any]:
        if position in profile.categories:
            return {
                "probabilities": dict(
                    zip(column["levels"], profile.categories[position][component].tolist(), strict=True)
                )
            }
        mean = {"mean": float(profile.mean[component, position])}
        return mean if model.hard else mean | {"deviation": float(deviation[component, position])}

    shares = {
        name: np.asarray(getattr(params, field)).tolist()
        for name, field in (("weight", "weights"), ("initial", "initial"), ("transitions", "transitions"))
        if hasattr(params, field)
    }
    components = [
        {
            "name": name,
            **{field: values[component] for field, values in shares.items()},
            "columns": {each["name"]: describe(component, n, each) for n, each in enumerate(fitted.features)},
        }
        for component, name in enumerate(fitted.classes)
    ]
    size = {} if model.hard else {"n_parameters": jaxem.n_parameters(model, params)}
    return {"model": model_name(model), **size, **facts, "components": components}


def describe_columns(facts: dict[str, Any]) -> str:
    """Which columns were used, as what, and which were left out."""
    groups: dict[str, list[str]] = {title: [] for title in ("number", "category", "weight", "label")}
    for column in facts["columns"]:
        title = (
            f"left out ({column['reason']})"
            if "reason" in column
            else column["kind" if column["role"] == "feature" else "role"]
        )
        details = [f"{len(column['levels'])} levels"] if "levels" in column else []
        details += [f"{column['missing']:,} missing"] if column.get("missing") else []
        groups.setdefault(title, []).append(column["name"] + f" ({', '.join(details)})" * bool(details))
    lines = [f"{facts['file']}: {facts['rows']:,} rows"] if "file" in facts else []
    for title, names in groups.items():
        more = [f"and {len(names) - MOST_LINES:,} more"] * (len(names) > MOST_LINES)
        if names:
            line = f"{title}: {', '.join(names[:MOST_LINES] + more)}"
            lines.append(
                textwrap.fill(
                    line,
                    _width(),
                    initial_indent="  ",
                    subsequent_indent="    ",
                    break_long_words=False,
                    break_on_hyphens=False,
                )
            )
    return "\n".join(lines)


def _paragraphs(summary: dict[str, Any]) -> Iterator[str]:
    yield describe_columns(summary)
    if "selection" in summary:
        rows = [
            [
                each["model"],
                str(each["n_components"]),
                f"{each['log_likelihood']:.2f}",
                f"{each['bic']:.2f}",
                each["status"],
                "best" * each["best"],
            ]
            for each in summary["selection"]
        ]
        yield tabulate([["model", "k", "log-likelihood", "BIC", "status", ""], *rows])
    headline = f"{summary['model']}, k = {len(summary['components'])}"
    if "status" in summary:
        headline += (
            f"\nLog-likelihood {summary['log_likelihood']:.2f} with {summary['n_parameters']:,} parameters; "
            f"status: {summary['status']}."
        )
    yield headline
    yield from _tables(summary["components"])
    if summary.get("status") in ADVICE:
        yield textwrap.fill(ADVICE[summary["status"]], _width())


def _tables(components: list[dict[str, Any]]) -> Iterator[str]:
    """A column for each component, in as many tables as the terminal's width requires."""
    names = [each["name"] for each in components]
    columns = [list(_cells(each, names)) for each in components]
    titles, cells = [title for title, _ in columns[0]], [[cell for _, cell in each] for each in columns]
    widest = max(len(cell) for each in cells for cell in each[:MOST_LINES])
    per_table = max(1, (_width() - max(map(len, titles[:MOST_LINES]))) // (widest + 2))
    for start in range(0, len(cells), per_table):
        yield tabulate(list(zip(titles[:MOST_LINES], *cells[start : start + per_table], strict=False)))
    if len(titles) > MOST_LINES:
        yield f"{len(titles) - MOST_LINES:,} more lines are left out. --json has them all."


def _cells(component: dict[str, Any], names: Sequence[str]) -> Iterator[tuple[str, str]]:
    yield "state" if "transitions" in component else "component", component["name"]
    if "weight" in component:
        yield "weight", f"{component['weight']:.1%}"
    for name, column in component["columns"].items():
        if "probabilities" in column:
            yield from ((f"{name} = {level}", f"{share:.1%}") for level, share in column["probabilities"].items())
        else:
            yield name, _rounded(**column)
    for name, share in zip(names, component.get("transitions", ()), strict=False):
        yield f"next state = {name}", f"{share:.1%}"


def _rounded(mean: float, deviation: float = 0.0) -> str:
    """The deviation to two digits, and the mean to the same place."""
    if deviation <= 1e-12 * abs(mean):
        return f"{mean:.6g}"
    places = 1 - math.floor(math.log10(deviation))
    if -8 < places < 8:
        return f"{mean:z.{max(places, 0)}f} ± {deviation:.{max(places, 0)}f}"
    return f"{mean:.6g} ± {deviation:.2g}"


def _width() -> int:
    return shutil.get_terminal_size((120, 24)).columns
