"""The tables of docs/combinations.md. A few fits with many options each cover every cell, and every pair of options."""

import itertools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxem

pytestmark = pytest.mark.slow


def read(table):
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return {(row[0], name): cell == "yes" for row in rows for name, cell in zip(header[1:], row[1:], strict=True)}


PAGE = (Path(__file__).parents[1] / "docs/combinations.md").read_text("utf-8")
PAIRS, TAKES = map(read, re.findall(r"(?m)(?:^\|.*\n)+", PAGE))
OPTIONS = list(dict.fromkeys(option for _, option in TAKES))
ADAM = jaxem.generalized_em(optax.adam(0.05))

RNG = np.random.default_rng(0)
GROUPS = np.repeat(RNG.integers(2, size=60), 4)
X = (3 * GROUPS[:, None] + RNG.normal(size=(240, 2))).astype(np.float32)
WORDS = (2 * GROUPS + RNG.integers(2, size=240))[:, None].astype(np.float32)


def logistic(center, x):
    return jax.scipy.stats.logistic.logpdf(x - center).sum()


def normal(means, x, z):
    return jax.scipy.stats.norm.logpdf(x - means[z]).sum() - np.log(2)


def shrinking(params):
    return -jnp.square(params).sum()


def two_rows(key, x):
    return jax.random.choice(key, x, (2,), replace=False)


def tallies(x, z):
    return jnp.eye(2)[z][:, None] * jnp.append(x, 1)[None]


def averages(means, params):
    return means[:, :-1] / means[:, -1:]


def make_model(name, priors):
    dirichlet, function = (jaxem.DirichletPrior(3.0), shrinking) if priors else (None, None)
    match name:
        case "KMeans":
            return jaxem.KMeans(2, **({"prior": dirichlet} if priors else {}))
        case "PCFG":
            return jaxem.PCFG(2, 2, 4, dirichlet)
        case "Density":
            return jaxem.Mixture(jaxem.Density(logistic, jax.random.choice, prior=function), 2)
        case "LatentModel":
            return jaxem.LatentModel(normal, two_rows, 2, statistics=tallies, maximizer=averages, prior=function)
    return getattr(jaxem, name)(jaxem.Gaussian("diag"), 2, dirichlet)


def run(name, algorithm, options):
    """Fit, and see in the result that each option has had its effect."""
    model, x = make_model(name, "priors" in options), (WORDS if name == "PCFG" else X).copy()
    if "gaps" in options:
        x[1::7, 0] = np.nan
    rows = x.reshape(60, 4, -1) if model.sequential else x
    given = {}
    if "weights" in options:
        given["weights"] = np.arange(len(rows)) % 3 * 1.0
    if "labels" in options:  # Some are wrong, so that they cost something.
        given["labels"] = np.where(np.arange(240) % 5, -1, GROUPS ^ (np.arange(240) % 4 == 0)).reshape(rows.shape[:-1])
    arguments = {"restarts": 2} if "restarts" in options else {}
    if "mesh" in options:
        arguments["mesh"] = jax.make_mesh((1,), ("rows",))
    if "fixed" in options:
        start = jaxem.init_params(model, rows)
        masks = jax.tree.unflatten(jax.tree.structure(start), [True] + [False] * (len(jax.tree.leaves(start)) - 1))
        arguments |= {"init": start, "fixed": masks}
    chosen = None if algorithm == "default" else ADAM if algorithm == "generalized_em" else getattr(jaxem, algorithm)()
    data, more = (jaxem.Stream(rows, **given), {}) if "Stream" in options else (rows, given)

    result = jaxem.fit(model, data, algorithm=chosen, max_passes=3, **arguments, **more)

    rule = jaxem.Hard() if algorithm == "hard_em" else jaxem.Soft()
    q = jaxem.e_step(model, result.params, rows, rule=rule, **given)
    np.testing.assert_allclose(result.objective, model.reported(jaxem.elbo(model, result.params, q)), rtol=1e-5)
    log_probs = np.asarray(jaxem.log_prob(model, result.params, rows), float)
    np.testing.assert_allclose(result.log_likelihood, np.sum(log_probs * given.get("weights", 1)), rtol=1e-5)
    assert result.passes > 0 and result.status < jaxem.Status.COLLAPSED
    assert "restarts" not in options or len(result.restarts.passes) == 2
    if "fixed" in options:
        np.testing.assert_array_equal(jax.tree.leaves(result.params)[0], jax.tree.leaves(start)[0])


def covering():
    """Each model with each algorithm, under the options that bring most pairs not yet met for least compilation."""
    cases, met = [], set()
    for algorithm, name in (pair for pair, works in PAIRS.items() if works):
        allowed = [option for option in OPTIONS if TAKES[name, option] and TAKES[algorithm, option]]
        choices = [each for size in range(len(allowed) + 1) for each in itertools.combinations(allowed, size)]

        def pairs(options, subjects=(name, algorithm)):
            return {*itertools.product(subjects, options), *itertools.combinations(options, 2)}

        best = max(choices, key=lambda options: len(pairs(options) - met))
        met |= pairs(best)
        cases.append(pytest.param(name, algorithm, best, id="-".join([name, algorithm, *best])))
    assert met >= {cell for cell, works in TAKES.items() if works} | {*itertools.combinations(OPTIONS, 2)}
    return sorted(cases, key=lambda case: case.id)


@pytest.mark.parametrize(("name", "algorithm", "options"), covering())
def test_what_the_tables_allow_works(name, algorithm, options):
    run(name, algorithm, options)


@pytest.mark.parametrize(("algorithm", "name"), [pair for pair, works in PAIRS.items() if not works])
def test_a_model_refuses_an_algorithm_by_name(algorithm, name):
    with pytest.raises((TypeError, ValueError), match=rf"{algorithm}|closed-form|KMeans .* rule"):
        run(name, algorithm, ())


@pytest.mark.parametrize(("subject", "option"), [cell for cell, works in TAKES.items() if not works])
def test_an_option_is_refused_by_name(subject, option):
    word = {"gaps": "missing values", "priors": "prior", "fixed": "fix"}.get(option, option)
    with pytest.raises((TypeError, ValueError), match=word):
        run(*(("Mixture", subject) if subject.islower() else (subject, "default")), (option,))
