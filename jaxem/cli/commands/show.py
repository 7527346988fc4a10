"""jaxem show."""

import argparse

from jaxem.cli.fitted import Fitted
from jaxem.cli.summary import report


def run(flags: argparse.Namespace) -> None:
    fitted = Fitted.load(flags.model)
    report(fitted, flags.json)
    if flags.plot:
        from jaxem.cli import pictures

        pictures.of_model(flags.plot, fitted)
