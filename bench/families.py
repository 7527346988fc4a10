"""Every family's iteration: beside the peers that have it, and beside our own Gaussian."""

import functools
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench import report
from bench.race import race, timed, worker
from bench.synthetic import gaussians

N_ROWS, N_COLUMNS, N_COMPONENTS, N_CATEGORIES = 200_000, 32, 16, 5


class Task(NamedTuple):
    family: str
    x: np.ndarray
    start: np.ndarray
    """The components' probabilities or rates."""


def discrete(folder: Path) -> str:
    rows = []
    for family in ("Bernoulli", "Categorical", "Poisson"):
        peers = {"pomegranate": _pomegranate} | ({} if family == "Poisson" else {"StepMix": _stepmix})
        outcomes = race(_task(family), {"jaxem": _jaxem, **peers})
        ours, *others = outcomes.values()
        cells = {name: each.problem or report.figure(1e3 * each.seconds) for name, each in outcomes.items()}
        if not outcomes["pomegranate"].problem and not np.allclose(
            outcomes["pomegranate"].fitted, ours.fitted, atol=1e-3
        ):
            cells["pomegranate"] += " †"
        ratio = min((each.seconds for each in others if not each.problem), default=np.nan) / ours.seconds
        name = report.shape(family, N_ROWS, N_COLUMNS, N_COMPONENTS)
        rows.append([name, cells["jaxem"], cells.get("StepMix", "has none"), cells["pomegranate"], f"**{ratio:.1f}×**"])
    return report.table(["data", "jaxem", "StepMix", "pomegranate", "speed-up"], rows)


def families(folder: Path) -> str:
    with worker() as call:
        return report.table(["family", "data", "ms", "Gaussian, ms", "ratio"], call(_against_gaussians, timeout=600))


def squarem(folder: Path) -> str:
    with worker() as call:
        plain, fast, ratio = call(_hasselblad)
    return report.table(["batch EM", "SQUAREM", "saving"], [[f"{plain:,.0f}", f"{fast:,.0f}", f"**{ratio:.1f}×**"]])


def _task(family: str) -> Task:
    rng, shape = np.random.default_rng(0), (N_COMPONENTS, N_COLUMNS)
    labels = rng.integers(N_COMPONENTS, size=N_ROWS)
    if family == "Poisson":
        truth = rng.gamma(4, 1, shape)
        return Task(family, rng.poisson(truth[labels]).astype(np.float32), (truth + 2) / 1.5)
    truth = rng.dirichlet(np.ones(2 if family == "Bernoulli" else N_CATEGORIES), shape)
    x = (rng.uniform(size=(N_ROWS, N_COLUMNS, 1)) > truth.cumsum(2)[labels, :, :-1]).sum(2)
    start = (truth + 1 / truth.shape[2]) / 2
    return Task(family, x.astype(np.float32), start[:, :, 1] if family == "Bernoulli" else start)


def _jaxem(task: Task) -> Callable[[int], np.ndarray]:
    import jax

    import jaxem

    family = jaxem.Categorical(N_CATEGORIES) if task.family == "Categorical" else getattr(jaxem, task.family)()
    start = jaxem.MixtureParams(
        np.full(N_COMPONENTS, 1 / N_COMPONENTS), getattr(jaxem, f"{task.family}Params")(task.start)
    )
    fit = _iterations(jaxem.Mixture(family, N_COMPONENTS), jax.device_put(task.x), start)
    return lambda n: np.asarray(fit(n).components[0])


def _pomegranate(task: Task) -> Callable[[int], np.ndarray]:
    import torch
    from pomegranate import distributions
    from pomegranate.gmm import GeneralMixtureModel

    x = torch.from_numpy(task.x.astype(np.int32) if task.family == "Categorical" else task.x)

    def iterate(n: int) -> np.ndarray:
        kind = getattr(distributions, task.family)
        parts = [kind(torch.tensor(each, dtype=torch.float32), check_data=False) for each in task.start]
        model = GeneralMixtureModel(parts, check_data=False)
        for _ in range(n):
            model.summarize(x)
            model.from_summaries()
        return np.stack([(part.lambdas if task.family == "Poisson" else part.probs).numpy() for part in parts])

    return iterate


def _stepmix(task: Task) -> Callable[[int], None]:
    """It takes no start, and an iteration's cost does not depend on one."""
    from stepmix.stepmix import StepMix

    x, kind = task.x.astype(int), "binary" if task.family == "Bernoulli" else "categorical"

    def iterate(n: int) -> None:
        options = {"abs_tol": 0, "rel_tol": 0, "verbose": 0, "progress_bar": 0, "random_state": 0}
        StepMix(N_COMPONENTS, measurement=kind, max_iter=n, **options).fit(x)

    return iterate


def _iterations(model: Any, data: Any, start: Any, algorithm: Any = None) -> Callable[[int], Any]:
    import jax

    import jaxem

    fit = functools.partial(jaxem.fit, model, data, algorithm=algorithm or jaxem.batch_em(), init=start, tol=0)
    return lambda n: jax.block_until_ready(fit(max_passes=n).params)


def milliseconds(family: Any, data: Any, algorithm: Any = None) -> float:
    import jaxem

    model = jaxem.Mixture(family, N_COMPONENTS)
    fit = _iterations(model, data, jaxem.init_params(model, data), algorithm)
    fit(2)
    short, long = (min(timed(fit, n)[0] for _ in range(3)) for n in (2, 12))
    return 100 * (long - short)


def _against_gaussians() -> list[list[str]]:
    import jax
    import jax.numpy as jnp
    import optax
    import scipy.sparse

    import jaxem

    rng = np.random.default_rng(0)
    data = {kind: gaussians(kind, N_ROWS, size, N_COMPONENTS).x for kind, size in (("diag", N_COLUMNS), ("full", 8))}
    wide, narrow = data.values()
    gappy = {kind: np.where(rng.uniform(size=x.shape) < 0.1, np.float32("nan"), x) for kind, x in data.items()}
    counts, positive = _task("Poisson").x, np.exp(wide / 8)
    words = scipy.sparse.random_array((N_ROWS, 20_000), density=N_COLUMNS / 20_000, rng=rng).ceil()
    exponential = jaxem.ExponentialFamily(lambda x: -x, lambda rate: -jnp.log(rate).sum(), lambda mean: -1 / mean)
    logistic = jaxem.Density(lambda c, x: jax.scipy.stats.logistic.logpdf(x - c).sum(), jax.random.choice)
    mixed = jaxem.Independent([jaxem.Gaussian("diag"), jaxem.Poisson()], np.split(np.arange(N_COLUMNS), 2))
    cases = [
        ('`Gaussian("diag")`, 10% missing', "diag", jaxem.Gaussian("diag"), gappy["diag"]),
        ('`Gaussian("full")`, 10% missing', "full", jaxem.Gaussian("full"), gappy["full"]),
        ('`StudentT("diag")`', "diag", jaxem.StudentT("diag"), wide),
        ('`StudentT("full")`', "full", jaxem.StudentT("full"), narrow),
        ("`FactorAnalyzer(4)`", "diag", jaxem.FactorAnalyzer(4), wide),
        ("`LinearRegression()`", "full", jaxem.LinearRegression(), (narrow[:, 1:], narrow[:, 0])),
        ("`Gamma()`", "diag", jaxem.Gamma(), positive),
        ("`Multinomial()`", "diag", jaxem.Multinomial(), counts),
        ("`Multinomial()`, 32 entries a row in 20,000 sparse columns", "diag", jaxem.Multinomial(), words),
        ("`Independent`, half Gaussian and half Poisson", "diag", mixed, np.c_[wide[:, :16], counts[:, :16]]),
        ("`ExponentialFamily`, exponential", "diag", exponential, positive),
        ("`Density`, logistic", "full", logistic, narrow, jaxem.generalized_em(optax.adam(0.01))),
    ]
    baselines = {kind: milliseconds(jaxem.Gaussian(kind), x) for kind, x in data.items()}
    rows = []
    for name, kind, *arguments in cases:
        ours, theirs = milliseconds(*arguments), baselines[kind]
        shape = report.shape("", N_ROWS, data[kind].shape[1], N_COMPONENTS)
        rows.append(
            [name, shape, report.figure(ours), f"{report.figure(theirs)} ({kind})", f"**{ours / theirs:.1f}×**"]
        )
    return rows


def _hasselblad() -> tuple[float, float, float]:
    """Medians over starts of the passes to within 1e-8 nats, in float64."""
    import jax

    import jaxem

    jax.config.update("jax_enable_x64", True)
    deaths, days = np.loadtxt(report.reference_data("hasselblad_deaths.csv"), delimiter=",", skiprows=1).T
    model, rng = jaxem.Mixture(jaxem.Poisson(), 2), np.random.default_rng(0)
    fit = functools.partial(jaxem.fit, model, deaths, weights=days, tol=0)
    best = fit(max_passes=2000).log_likelihood

    def passes(algorithm: Any, start: Any) -> int:
        low, high = 0, 2**14
        while high - low > 1:
            middle = (low + high) // 2
            reached = fit(algorithm=algorithm, init=start, max_passes=middle).log_likelihood >= best - 1e-8
            low, high = (low, middle) if reached else (middle, high)
        return high

    starts = [
        jaxem.MixtureParams(rng.dirichlet([2, 2]), jaxem.PoissonParams(rng.uniform(0, 4, (2, 1)))) for _ in range(25)
    ]
    plain, fast = (np.array([passes(each, start) for start in starts]) for each in (jaxem.batch_em(), jaxem.squarem()))
    return statistics.median(plain), statistics.median(fast), statistics.median(plain / fast)
