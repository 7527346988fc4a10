"""Every variant, and two general optimizers on the likelihood itself, from one start."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from bench import report
from bench.gaussian_peers import in_jaxem
from bench.race import worker
from bench.synthetic import gaussians

SHAPE = "full", 200_000, 8, 16
MAX_PASSES = 200


def curves(folder: Path) -> str:
    with worker() as call:
        race = call(_race, timeout=900)
    chart, panels = report.new_chart(2, (11, 4.2))
    for number, row in enumerate(race.summary()):
        points = [point for point in race.points if point.algorithm == row["algorithm"] and point.passes > 0]
        gaps = [max(race.optima[0] - point.log_likelihood, 1e-5) for point in points]
        style = {"color": f"C{number % 10}", "linestyle": "-" if number < 10 else "--", "label": row["algorithm"]}
        for panel, name in zip(panels, ("passes", "seconds"), strict=True):
            panel.loglog([getattr(point, name) for point in points], gaps, linewidth=1.5 if number else 3.5, **style)
            panel.set_xlabel(name)
    panels[0].set_ylabel("nats a row below batch EM's optimum")
    chart.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    chart.savefig(folder / "curves.png", dpi=110)
    costs = [
        [row["algorithm"], *(report.figure(row[name]) if row["reached"] else "never" for name in ("passes", "seconds"))]
        for row in race.summary()
    ]
    return report.table(["algorithm", "passes", "seconds"], costs)


def _race() -> Any:
    import optax

    import jaxem

    model, x, _ = in_jaxem(gaussians(*SHAPE, spread=1.2))
    start = jaxem.init_params(model, x)
    names = "stepwise_em", "incremental_em", "squarem", "lazy_em", "hard_em", "monte_carlo_em", "annealed_em"
    algorithms = {name: getattr(jaxem, name)() for name in names}
    algorithms |= {
        "sparse_em(8)": jaxem.sparse_em(8),
        "generalized_em(adam(0.03))": jaxem.generalized_em(optax.adam(0.03)),
    }
    race = jaxem.compare(model, x, algorithms, init=start, max_passes=MAX_PASSES, tol=1e-5)
    for name, method in (("L-BFGS", "L-BFGS-B"), ("conjugate gradients", "CG")):
        race.points.extend(_optimize(name, method, model, start, x))
    return race


def _optimize(name: str, method: str, model: Any, start: Any, x: Any) -> list[Any]:
    """SciPy's optimizer, in the coordinates of generalized EM. One E step gives the likelihood and its gradient."""
    import jax
    from jax.flatten_util import ravel_pytree
    from scipy.optimize import minimize

    import jaxem
    from jaxem.analysis.comparison import Point

    origin, rebuild = ravel_pytree(model.unconstrain(start, start))

    @jax.jit
    def value_and_gradient(free: Any, x: Any) -> Any:
        q = jaxem.e_step(model, model.constrain(rebuild(free), start), x)
        return jax.value_and_grad(lambda free: -jaxem.elbo(model, model.constrain(rebuild(free), start), q) / len(x))(
            free
        )

    def evaluate(free: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = jax.device_get(value_and_gradient(free.astype(np.float32), x))
        best = max([-float(value), *(point.log_likelihood for point in points[-1:])])
        points.append(Point(name, 0, len(points) + 1, time.perf_counter() - started, best, None, "running"))
        return float(value), gradient.astype(float)

    jax.block_until_ready(value_and_gradient(origin, x))
    points, started = [], time.perf_counter()
    minimize(evaluate, np.asarray(origin, float), jac=True, method=method, tol=1e-9, options={"maxiter": MAX_PASSES})
    return points[:MAX_PASSES]
