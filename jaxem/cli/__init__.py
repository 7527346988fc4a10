"""The `jaxem` command."""

import argparse
from collections.abc import Sequence

from jaxem.cli.demo import demo


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="jaxem", description="Expectation-Maximization in JAX.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("demo", help="recover three hidden segments of simulated customers").set_defaults(run=demo)
    print(parser.parse_args(arguments).run())
