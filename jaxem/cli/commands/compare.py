"""jaxem compare."""

import argparse
import json
import math

import jaxem
from jaxem.cli import task
from jaxem.cli.summary import describe_columns


def run(flags: argparse.Namespace) -> None:
    if flags.plot:  # Without matplotlib, it is better to fail before the race.
        from jaxem.cli import pictures
    with task.open_table(flags) as table, task.naming_places(table):
        model, *others = task.candidates(table, flags)
        if others:
            raise ValueError("compare races algorithms on one model, so it needs one -k and one --covariance.")
        algorithms = {name: task.algorithm(name) for name in flags.algorithms}
        race = jaxem.compare(
            model, algorithms=algorithms, within=flags.within, **task.inputs(table, flags, may_stream=False)
        )
        facts = task.facts(table, flags)
    if flags.json:  # It has no infinity, for an algorithm that never came near.
        summary = [
            {name: None if value == math.inf else value for name, value in row.items()} for row in race.summary()
        ]
        print(json.dumps(facts | {"within": race.within, "summary": summary, "points": race.records()}, indent=2))
    else:
        print(describe_columns(facts), race, sep="\n\n")
    if flags.plot:
        pictures.of_race(flags.plot, race)
