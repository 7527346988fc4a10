"""Times jaxem beside whichever peers are installed, on whichever device is present."""

import argparse
import os
from pathlib import Path

from bench import (
    command,
    curves,
    estimators,
    families,
    gpu,
    grammar,
    hmm,
    iteration,
    optima,
    recipe,
    report,
    scale,
    sweep,
    variants,
)

SUITES = {
    "iteration": iteration.near,
    "centered": iteration.far,
    "kmeans": iteration.kmeans,
    "costs": variants.costs,
    "savings": variants.savings,
    "recipe": recipe.time_to_optimum,
    "curves": curves.curves,
    "optima": optima.optima,
    "birch": optima.birch,
    "discrete": families.discrete,
    "families": families.families,
    "hasselblad": families.squarem,
    "hmm": hmm.iteration,
    "tagging": hmm.tagging,
    "tagging_time": hmm.tagging_time,
    "streaming": scale.streaming,
    "estimators": estimators.estimators,
    "first_fit": command.first_fit,
    "small_file": command.small_file,
    "large_file": command.large_file,
    "gpu": gpu.gpu,
    "gpu_tiles": gpu.tiles,
    "sweep": sweep.sweep,
    "grammar": grammar.speed,
    "induction": grammar.induction,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"from {', '.join(SUITES)}; or all, but for a GPU's; the default is iteration"
    )
    parser.add_argument(
        "--docs", type=Path, default=Path(__file__).parents[1] / "docs", help="where tables and charts go"
    )
    options = parser.parse_args()
    if options.suites == ["all"]:
        options.suites = [name for name in SUITES if not name.startswith("gpu")]
    for name in set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {name!r}")
    # For the workers: these two halve NumPy's matrix rate where they are set, and JAX must leave the card to share.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    options.docs.mkdir(parents=True, exist_ok=True)
    setup = report.setup()
    for name in options.suites or ["iteration"]:
        text = f"{SUITES[name](options.docs)}\n\n<sub>`python -m bench {name}`. {setup}</sub>"
        print(text, end="\n\n", flush=True)
        for page in options.docs.glob("*.md"):
            report.publish(page, name, text)
            report.publish(page, "versions", report.versions())


if __name__ == "__main__":
    main()
