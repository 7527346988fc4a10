"""jaxem fit."""

import argparse
import sys
from typing import Any

import jax
import numpy as np

import jaxem
from jaxem.cli import task
from jaxem.cli.fitted import Fitted
from jaxem.cli.summary import report


def run(flags: argparse.Namespace) -> None:
    if flags.plot:  # Without matplotlib, it is better to fail before the fit.
        from jaxem.cli import pictures
    with task.open_table(flags) as table, task.naming_places(table):
        result, model, choice = _fit(task.candidates(table, flags), task.inputs(table, flags, may_stream=True), flags)
        facts: dict[str, Any] = {
            "status": str(result.status),
            "passes": float(result.passes),
            "log_likelihood": float(result.log_likelihood),
            **task.facts(table, flags),
        }
        if choice is not None:
            best = [each is choice.best for each in choice.candidates]
            facts["selection"] = [each | {"best": won} for each, won in zip(choice.records(), best, strict=True)]
        params = jax.device_get(result.params)
        if table.labels is None and not flags.hmm:
            params = model.take(params, np.argsort(-params.weights, kind="stable"))
        fitted = Fitted(model, params, facts)
        if flags.output:
            fitted.save(flags.output)
        report(fitted, flags.json)
        if flags.plot:
            pictures.of_fit(flags.plot, fitted, table, result, choice)


def _fit(
    models: list[Any], inputs: dict[str, Any], flags: argparse.Namespace
) -> tuple[jaxem.Result, Any, jaxem.Selection | None]:
    inputs = inputs | {
        "algorithm": task.algorithm(flags.algorithm),
        "tol": flags.tol,
        "max_seconds": flags.max_seconds,
        "progress": sys.stderr.isatty(),
    }
    if len(models) == 1:
        return jaxem.fit(models[0], checkpoint=flags.checkpoint, **inputs), models[0], None
    if flags.checkpoint:
        raise ValueError("A --checkpoint holds one fit, so it needs one -k and one --covariance.")
    choice = jaxem.select(models, **inputs)
    return choice.best.result, choice.model, choice
