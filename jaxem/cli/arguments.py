"""The commands and their flags."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxem.cli.tables import add_flags

ALGORITHMS = (
    "default",
    "batch_em",
    "squarem",
    "stepwise_em",
    "incremental_em",
    "hard_em",
    "sparse_em",
    "lazy_em",
    "monte_carlo_em",
    "annealed_em",
)
COVARIANCES = ("full", "tied", "diag", "spherical")
PICTURES = (".png", ".svg", ".pdf")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jaxem", description="Expectation-Maximization in JAX.")
    parser.set_defaults(dtype="float64")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, usage: str, *flags: Callable[[argparse.ArgumentParser], None]) -> Any:
        one = commands.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", usage=f"%(prog)s {usage}"
        )
        for add in flags:
            add(one)
        return one

    fit = command("fit", "fit a mixture to a table", "FILE -k K [options]", _file, _model, _report)
    add = fit.add_argument
    add("-o", "--output", type=_output, metavar="MODEL", help="where to save the model")
    add("--algorithm", choices=ALGORITHMS, default="default", metavar="NAME", help=f"one of {', '.join(ALGORITHMS)}")
    add("--tol", type=_number(float, 0), help="the gain that may remain, in nats a row")
    add("--max-seconds", type=_number(float, 0), metavar="S", help="a limit on the time of each fit")
    add("--checkpoint", type=_output, metavar="PATH", help="keep the fit's progress here, and resume from it")
    add_flags(fit)

    predict = command("predict", "give each row its component, as CSV", "MODEL FILE [options]", _saved, _file, _csv)
    predict.add_argument("--probabilities", action="store_true", help="add the probability of every component")
    add_flags(predict, choose_columns=False)

    command("show", "describe a saved model", "MODEL [options]", _saved, _report)

    sample = command("sample", "draw rows from a saved model, as CSV", "MODEL [options]", _saved, _csv, _seed)
    sample.add_argument("-n", type=_number(int, 1), default=100, help="the number of rows (default: 100)")

    compare = command("compare", "race EM's variants on a table", "FILE -k K [options]", _file, _model, _report)
    add, racers = compare.add_argument, "default,squarem,stepwise_em,incremental_em"
    add(
        "--algorithms",
        type=_some_of(ALGORITHMS),
        default=racers,
        metavar="A,B",
        help=f"beside batch_em (default: {racers})",
    )
    add(
        "--within",
        type=float,
        default=1e-3,
        metavar="NATS",
        help="how near batch EM's optimum counts (default: 0.001 a row)",
    )
    add_flags(compare)

    command("demo", "recover three hidden segments of simulated customers", "").set_defaults(dtype="float32")
    return parser


def _file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a CSV, TSV, Parquet or .npy file")


def _saved(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from 'jaxem fit -o' or jaxem.save")


def _csv(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=_output, metavar="CSV", help="default: standard output")


def _seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=_number(int, 0), default=0, metavar="N", help="of random choices (default: 0)")


def _report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON in place of text")
    parser.add_argument("--plot", type=_picture, metavar="PICTURE", help=f"draw to a file: {', '.join(PICTURES)}")


def _model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-k", type=_sizes, help="the number of components; for fit, also a range such as 2:10 to choose from by BIC")
    add(
        "--family",
        choices=("gaussian", "student", "poisson", "gamma"),
        default="gaussian",
        help="for the columns of numbers (default: gaussian)",
    )
    add(
        "--covariance",
        type=_some_of(COVARIANCES),
        metavar="TYPE",
        help="full (the default), tied, diag or spherical; for fit, also several with commas",
    )
    add("--hmm", action="store_true", help="fit a hidden Markov model, whose steps are the rows in their order")
    add("--restarts", type=_number(int, 1), metavar="N", help="the number of starts")
    add("--max-passes", type=_number(float, 0), metavar="N", help="a limit on the passes over the data")
    add("--dtype", choices=("float64", "float32"), default="float64", help="float32 is faster (default: float64)")
    _seed(parser)


def _number(kind: type, least: int) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not kind(text) >= least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, not {text}")
        return kind(text)

    return number


def _some_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        given = list(dict.fromkeys(name.strip() for name in text.split(",")))
        if not set(given) <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {', '.join(choices)}, not {text!r}")
        return given

    return names


def _sizes(text: str) -> range:
    match = re.fullmatch(r"([1-9]\d*)(?::(\d+))?", text)
    if not match or not (sizes := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise argparse.ArgumentTypeError(f"must be a number such as 3, or a rising range such as 2:10, not {text!r}")
    return sizes


def _output(text: str) -> Path:
    """Refused now, and not after a long fit."""
    path = Path(text)
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is a folder")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    return path


def _picture(text: str) -> Path:
    if Path(text).suffix.lower() not in PICTURES:
        raise argparse.ArgumentTypeError(f"the name must end in one of {', '.join(PICTURES)}")
    return _output(text)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    flags = parser.parse_args(arguments)
    paths = [path.resolve() for path in vars(flags).values() if isinstance(path, Path)]
    for path in paths:
        if paths.count(path) > 1:
            parser.error(f"{path} is named twice, and would be overwritten")
    return flags
