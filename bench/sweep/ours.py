"""jaxem's side of each case. A contender takes an `Input`, prepares, and returns the call to time."""

import contextlib
import functools
import io
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxem
from bench.sweep.data import N_CATEGORIES, PASSES, Input

SENTENCE = 13

FAMILIES: dict[str, Callable[[], Any]] = {
    **{kind: functools.partial(jaxem.Gaussian, kind) for kind in ("full", "tied", "diag", "spherical")},
    **{name: getattr(jaxem, name) for name in ("Gamma", "Poisson", "Bernoulli", "Multinomial", "LinearRegression")},
    "StudentT": jaxem.StudentT,
    "FactorAnalyzer": lambda: jaxem.FactorAnalyzer(2),
    "Categorical": lambda: jaxem.Categorical(N_CATEGORIES),
    "Independent": lambda: jaxem.Independent([jaxem.Gaussian(), jaxem.Poisson()], [[0, 1, 2], [3, 4]]),
    "ExponentialFamily": lambda: jaxem.ExponentialFamily(jnp.negative, lambda a: -jnp.log(a).sum(), lambda m: -1 / m),
    "Density": lambda: jaxem.Density(lambda c, x: jax.scipy.stats.logistic.logpdf(x - c).sum(), jax.random.choice),
}


def problem(name: str, given: Input) -> tuple[Any, Any]:
    """The model of that name, or a mixture of that family, and its data."""
    if name == "KMeans":
        return jaxem.KMeans(given.k), given.rows()
    if name == "HMM":
        return jaxem.HMM(jaxem.Gaussian("diag"), given.k), given.sequences()
    if name == "PCFG":
        return jaxem.PCFG(given.k, given.k, N_CATEGORIES), given.sequences(SENTENCE)
    x = given.rows()
    if name == "LatentModel":
        return jaxem.LatentModel(lambda means, x, z: -jnp.sum((x - means[z]) ** 2) / 2, n_states=given.k), x
    return jaxem.Mixture(FAMILIES[name](), given.k), (x[:, 1:], x[:, 0]) if name == "LinearRegression" else x


def passes(name: str, given: Input, algorithm: str = "batch_em") -> Callable[[], Any]:
    """A whole fit of `PASSES` passes, seeding included."""
    model, data = problem(name, given)
    chosen = jaxem.generalized_em(optax.adam(0.03)) if algorithm == "generalized_em" else getattr(jaxem, algorithm)()
    init = data[:: len(data) // given.k][: given.k] if name == "LatentModel" else None
    return _waiting(jaxem.fit, model, data, algorithm=chosen, init=init, tol=0, max_passes=PASSES)


def default(name: str, given: Input) -> Callable[[], Any]:
    return _waiting(jaxem.fit, *problem(name, given))


def seeding(name: str, given: Input) -> Callable[[], Any]:
    return _waiting(jaxem.init_params, *problem(name, given))


def use(name: str, given: Input, function: str) -> Callable[[], Any]:
    model, data = problem(name, given)
    params = jaxem.fit(model, data[:20_000], algorithm=jaxem.batch_em(), max_passes=20).params
    if function == "standard_errors":  # They need the optimum.
        params = jaxem.fit(model, data, init=params).params
    if function == "sample":
        return _waiting(jaxem.sample, model, params, jax.random.key(0), given.lengths() if name == "HMM" else len(data))
    return _waiting(getattr(jaxem, function), model, params, data)


def select(name: str, given: Input) -> Callable[[], Any]:
    x, models = given.rows(), [jaxem.Mixture(FAMILIES[name](), k) for k in range(given.k - 2, given.k + 1)]
    return lambda: jax.block_until_ready(jaxem.select(models, x).params)


def load(name: str, given: Input) -> Callable[[], Any]:
    (model, x), path = problem(name, given), given.path.with_suffix(".npz")
    jaxem.save(path, model, jaxem.init_params(model, x))
    return _waiting(jaxem.load, path)


def estimator(name: str, given: Input) -> Callable[[], Any]:
    import jaxem.sklearn

    x = given.rows()
    return lambda: getattr(jaxem.sklearn, name)(given.k, random_state=0).fit(x).predict(x)


def command(name: str, given: Input) -> Callable[[], Any]:
    from jaxem.cli import main

    table, saved = str(given.csv()), str(given.path.with_suffix(".npz"))

    def run(*arguments: str) -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            assert main(arguments) == 0, errors.getvalue()

    if name == "fit":
        return functools.partial(run, "fit", table, "-k", str(given.k))
    np.save(head := given.path.with_suffix(".head.npy"), given.rows()[:301])
    run("fit", str(Input(head, given.k).csv()), "-k", str(given.k), "--algorithm", "batch_em", "-o", saved)
    return functools.partial(run, "predict", saved, table, "-o", str(given.path.with_suffix(".out.csv")))


def _waiting(function: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[], Any]:
    return lambda: jax.block_until_ready(function(*arguments, **options))
