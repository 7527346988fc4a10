"""What the sweep runs."""

from typing import Any, NamedTuple

from bench.sweep.data import Shape


class Call(NamedTuple):
    """A contender of `ours` or of `peers`, by name, so that only the process that runs it imports it."""

    function: str
    subject: str
    options: dict[str, Any]


class Case(NamedTuple):
    name: str
    shape: Shape
    ours: Call
    peers: dict[str, Call]


def _call(function: str, subject: str, /, **options: Any) -> Call:
    return Call(function, subject, options)


def _gaussian_peers(kind: str, **options: Any) -> dict[str, Call]:
    peers = {"scikit-learn": _call("scikit_learn", kind, **options)}
    return peers | ({"gmmx": _call("gmmx", kind, **options)} if kind == "full" else {})


USUAL, MILLION = Shape(), 1_000_003
GAPS, POSITIVE, COUNTS = (Shape(values=each) for each in ("gaps", "positive", "counts"))
SENTENCES = Shape(1, 7, "categories", MILLION // 10)
WIDE, MANY = Shape(500, 3, most_rows=MILLION // 5), Shape(3, 2000, most_rows=MILLION // 10)
ODD = [
    ("diag", Shape(1, 2)),
    ("full", WIDE._replace(most_rows=MILLION // 20)),
    ("diag", WIDE),
    ("diag", MANY),
    ("KMeans", WIDE),
    ("KMeans", MANY),
]
ALGORITHMS = ("stepwise", "incremental", "sparse", "lazy", "hard", "monte_carlo", "annealed", "generalized")
USES = {"log_prob": "score_samples", "posterior": "predict_proba", "predict": "predict", "sample": "sample"}

PASSES = [
    *(
        Case(kind, shape, _call("passes", kind), _gaussian_peers(kind))
        for kind, shape in [*((kind, USUAL) for kind in ("full", "tied", "diag", "spherical", "KMeans")), *ODD]
    ),
    Case("full, gaps", GAPS, _call("passes", "full"), {}),
    Case("diag, gaps", GAPS, _call("passes", "diag"), {"StepMix": _call("stepmix", "diag")}),
    *(
        Case(name, Shape(values=values), _call("passes", name), {"StepMix": _call("stepmix", name)})
        for name, values in (("Bernoulli", "binary"), ("Categorical", "categories"))
    ),
    *(
        Case(name, shape, _call("passes", name), {"pomegranate": _call("pomegranate", name)})
        for name, shape in (("Poisson", COUNTS), ("Gamma", POSITIVE))
    ),
    *(Case(name, USUAL, _call("passes", name), {}) for name in ("StudentT", "FactorAnalyzer", "LinearRegression")),
    *(Case(name, COUNTS, _call("passes", name), {}) for name in ("Multinomial", "Independent")),
    Case("ExponentialFamily", POSITIVE, _call("passes", "ExponentialFamily"), {}),
    *(Case(name, USUAL, _call("passes", name, algorithm="generalized_em"), {}) for name in ("Density", "LatentModel")),
    Case("HMM", USUAL, _call("passes", "HMM"), {"hmmlearn": _call("hmmlearn", "HMM")}),
    Case("PCFG", SENTENCES, _call("passes", "PCFG"), {}),
    *(
        Case(f"full, {name}", USUAL, _call("passes", "full", algorithm=name), {})
        for name in (*(f"{each}_em" for each in ALGORITHMS), "squarem")
    ),
]
WHOLE = [
    *(
        Case(kind, shape, _call("default", kind), _gaussian_peers(kind, whole=True))
        for kind, shape in (("full", USUAL), ("diag", Shape(1, 2)), ("diag", WIDE), ("KMeans", USUAL), ("KMeans", MANY))
    ),
    Case("HMM", USUAL, _call("default", "HMM"), {"hmmlearn": _call("hmmlearn", "HMM", whole=True)}),
    Case("select, 3 sizes", USUAL, _call("select", "full"), {"scikit-learn": _call("select", "full")}),
    *(
        Case(
            f"{name} estimator",
            USUAL,
            _call("estimator", name),
            {"scikit-learn": _call("scikit_learn", name, whole=True, predict=True)},
        )
        for name in ("GaussianMixture", "KMeans")
    ),
    *(
        Case(f"jaxem {name}", USUAL, _call("command", name), {"a script": _call("script", name)})
        for name in ("fit", "predict")
    ),
]
USING = [
    Case("init_params", USUAL, _call("seeding", "full"), {"scikit-learn": _call("seeding", "full")}),
    *(
        Case(
            f"{ours}, {kind}",
            shape,
            _call("use", kind, function=ours),
            {"scikit-learn": _call("use", kind, method=USES[ours])},
        )
        for ours, kind, shape in [
            *((each, "full", USUAL) for each in USES),
            ("predict", "KMeans", USUAL),
            ("predict", "diag", MANY),
        ]
    ),
    Case("impute, full", GAPS, _call("use", "full", function="impute"), {}),
    Case("standard_errors, full", Shape(most_rows=MILLION), _call("use", "full", function="standard_errors"), {}),
    *(
        Case(
            f"{ours}, HMM",
            USUAL,
            _call("use", "HMM", function=ours),
            {"hmmlearn": _call("hmmlearn", "HMM", method=USES[ours])},
        )
        for ours in ("posterior", "predict", "sample")
    ),
    Case("predict, PCFG", SENTENCES, _call("use", "PCFG", function="predict"), {}),
    Case("load, diag", MANY._replace(most_rows=50_000), _call("load", "diag"), {"pickle": _call("load", "diag")}),
]
GROUPS = {"Five passes, with seeding": PASSES, "Default fits": WHOLE, "Using a fit": USING}
