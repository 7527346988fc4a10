"""The peers' side of the sweep, with their defaults wherever jaxem has its own."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

from bench.sweep.data import PASSES, Input


def scikit_learn(name: str, given: Input, whole: bool = False, predict: bool = False) -> Callable[[], Any]:
    x, model = given.rows(), _estimator(name, given.k, **({} if whole else {"max_iter": PASSES, "tol": 0}))
    return lambda: model.fit(x).predict(x) if predict else model.fit(x)


def gmmx(name: str, given: Input, whole: bool = False) -> Callable[[], Any]:
    from gmmx import GaussianMixtureSKLearn

    x, options = given.rows(), {} if whole else {"max_iter": PASSES, "tol": 0}
    return lambda: GaussianMixtureSKLearn(given.k, covariance_type=name, random_state=0, **options).fit(x).means_


def stepmix(name: str, given: Input) -> Callable[[], Any]:
    from stepmix.stepmix import StepMix

    x, options = given.rows(), {"abs_tol": 0, "rel_tol": 0, "verbose": 0, "progress_bar": 0, "random_state": 0}
    kind = {"Bernoulli": "binary", "Categorical": "categorical", "diag": "gaussian_diag_nan"}[name]
    return lambda: StepMix(given.k, measurement=kind, max_iter=PASSES, **options).fit(x)


def pomegranate(name: str, given: Input) -> Callable[[], Any]:
    import torch
    from pomegranate import distributions
    from pomegranate.gmm import GeneralMixtureModel

    x, kind = torch.from_numpy(given.rows()), getattr(distributions, name)
    return lambda: GeneralMixtureModel([kind() for _ in range(given.k)], max_iter=PASSES, random_state=0).fit(x)


def hmmlearn(name: str, given: Input, method: str = "fit", whole: bool = False) -> Callable[[], Any]:
    from hmmlearn.hmm import GaussianHMM

    x, lengths, options = given.rows(), given.lengths(), {"n_iter": 100} if whole else {"n_iter": PASSES, "tol": -1}
    new = functools.partial(GaussianHMM, given.k, "diag", implementation="scaling", random_state=0, **options)
    if method == "fit":
        return lambda: new().fit(x, lengths)
    model = new().fit(x[:301])
    return functools.partial(getattr(model, method), *([len(x)] if method == "sample" else [x, lengths]))


def use(name: str, given: Input, method: str) -> Callable[[], Any]:
    x = given.rows()
    return functools.partial(
        getattr(_estimator(name, given.k).fit(x[:20_000]), method), len(x) if method == "sample" else x
    )


def seeding(name: str, given: Input) -> Callable[[], Any]:
    return functools.partial(_estimator(name, given.k, max_iter=0).fit, given.rows())


def select(name: str, given: Input) -> Callable[[], Any]:
    x = given.rows()
    return lambda: min(_estimator(name, k).fit(x).bic(x) for k in range(given.k - 2, given.k + 1))


def load(name: str, given: Input) -> Callable[[], Any]:
    path = given.path.with_suffix(".pickle")
    path.write_bytes(pickle.dumps(_estimator(name, given.k, max_iter=1).fit(given.rows())))
    return lambda: pickle.loads(path.read_bytes())


def script(name: str, given: Input) -> Callable[[], Any]:
    """What a user would write in place of the command."""
    import pandas as pd

    table, model = given.csv(), _estimator("full", given.k)
    if name == "fit":
        return lambda: model.fit(pd.read_csv(table, engine="pyarrow"))
    model.fit(given.rows()[:301].astype(float))

    def predict() -> None:
        x = pd.read_csv(table, engine="pyarrow").to_numpy()
        shares = model.predict_proba(x)
        answers = {"component": shares.argmax(1), "probability": shares.max(1), "log_density": model.score_samples(x)}
        pd.DataFrame(answers).to_csv(given.path.with_suffix(".out.csv"), index=False)

    return predict


def _estimator(name: str, k: int, **options: Any) -> Any:
    from sklearn.cluster import KMeans
    from sklearn.mixture import GaussianMixture

    if name == "KMeans":
        return KMeans(k, random_state=0, **options)
    return GaussianMixture(k, covariance_type="full" if name == "GaussianMixture" else name, random_state=0, **options)
