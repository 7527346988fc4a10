"""The fused kernel alone, with each of its tile sizes varied in turn."""

import dataclasses
from pathlib import Path
from typing import Any

from bench import report
from bench.gpu import card
from bench.gpu.suite import TARGETS, Shape, only_from_a_card, tiny
from bench.gpu.timing import seconds_per_iteration
from bench.race import worker


def tiles(folder: Path) -> str:
    with worker() as call:
        device = call(card.identify)
        if device.present and not device.runs_kernel:
            raise SystemExit("The kernel needs a Hopper card, and jax 0.11.2 or later.")
        shapes = list(TARGETS) if device.present else [tiny(next(iter(TARGETS)))]
        rows = [row for shape in shapes for row in call(_sweep, shape, not device.present, timeout=600)]
    return only_from_a_card(device, report.table(["data", "tiles", "ms"], rows))


def _sweep(shape: Shape, interpreted: bool) -> list[list[str]]:
    import jax
    from jax.experimental.pallas import mosaic_gpu

    from jaxem.kernels import fused

    covariance, n_rows, n_columns, n_components = shape
    features = fused.Products() if covariance == "full" else fused.Squares()
    problem = n_columns, n_components, features
    if not fused.fits(*problem):
        return []
    default, interpret = fused.default_tiles(*problem), mosaic_gpu.InterpretGPUParams() if interpreted else None
    x = jax.random.normal(jax.random.key(0), (64 if interpreted else n_rows, n_columns))
    coefficients = jax.random.normal(jax.random.key(1), (n_components, features.count(n_columns))) / 10

    def milliseconds(tiles: fused.Tiles) -> str:
        def iterate(n: int) -> None:
            for _ in range(n):
                result = fused.fused_sums(x, None, None, coefficients, features, tiles=tiles, interpret=interpret)
            jax.block_until_ready(result)

        return report.figure(1e3 * seconds_per_iteration(iterate))

    rows = [[report.shape(*shape), f"`{default}`", milliseconds(default)]]
    for name, values in _alternatives(default).items():
        for value in values:
            if (varied := dataclasses.replace(default, **{name: value})) != default and fused.fits(*problem, varied):
                rows.append(["", f"`{name}={value}`", milliseconds(varied)])
    return rows


def _alternatives(default: Any) -> dict[str, list[int]]:
    return {
        "components": [16, 32, 64],
        "held": list(range(1, default.held)),
        "stages": [1, 3, 4],
        "programs": [default.programs // 2, default.programs * 2],
        "segment": [default.segment * 4],
    }
