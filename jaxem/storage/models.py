"""Saving a model with its parameters."""

import dataclasses
import os
from typing import Any

import jax
import numpy as np

from jaxem.core.model import Model, check_model
from jaxem.families import discrete, gamma, gaussian, independent, linear, multinomial, poisson, priors, student
from jaxem.models import hmm, kmeans, mixture, pcfg
from jaxem.storage import archive

CLASSES: dict[str, Any] = {
    each.__name__: each
    for each in (
        *(kmeans.KMeans, kmeans.KMeansParams, mixture.Mixture, mixture.MixtureParams, hmm.HMM, hmm.HMMParams),
        *(pcfg.PCFG, pcfg.PCFGParams),
        *(gaussian.Gaussian, gaussian.GaussianParams, student.StudentT, student.StudentTParams),
        *(discrete.Bernoulli, discrete.BernoulliParams, discrete.Categorical, discrete.CategoricalParams),
        *(multinomial.Multinomial, multinomial.MultinomialParams, poisson.Poisson, poisson.PoissonParams),
        *(gamma.Gamma, gamma.GammaParams, independent.Independent),
        *(linear.FactorAnalyzer, linear.FactorAnalyzerParams, linear.LinearRegression, linear.LinearRegressionParams),
        *(priors.BetaPrior, priors.DirichletPrior, priors.GammaPrior, priors.NormalPrior),
    )
}
"""Their names, and those of their fields, are part of the file format."""


def save(path: str | os.PathLike[str], model: Model, params: Any, notes: dict[str, Any] | None = None) -> None:
    """Write a built-in model and its parameters to one file, whole or not at all. `notes` is anything that JSON holds.

    Examples:
        >>> import pathlib, tempfile
        >>> model, params, _ = example
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jaxem.save(pathlib.Path(folder, "model.npz"), model, params)
        ...     jaxem.load(pathlib.Path(folder, "model.npz"))[0] == model
        True
    """
    check_model(model)
    arrays: list[np.ndarray] = []
    header = {"model": _encode(model, arrays), "notes": notes or {}}
    # Parameters that were fitted in float64 keep it, whatever the setting is now.
    with jax.enable_x64(any(getattr(leaf, "dtype", float) == np.float64 for leaf in jax.tree.leaves(params))):
        header["params"] = _encode(model.check_shapes(params, None), arrays)
    archive.write(path, "model", header, arrays)


def load(path: str | os.PathLike[str]) -> tuple[Model, Any]:
    """The model and the parameters that `save` wrote. No code in the file is run."""
    header, arrays = archive.read(path, "model")
    try:
        return _decode(header["model"], arrays), _decode(header["params"], arrays)
    except (IndexError, KeyError, TypeError) as error:
        raise ValueError(f"{path} holds something that this jaxem does not know: {error}. Upgrade jaxem.") from None


def load_notes(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The `notes` that `save` was given."""
    return archive.read(path, "model")[0]["notes"]


def _encode(node: Any, arrays: list[np.ndarray]) -> Any:
    if node is None or isinstance(node, str | int | float):
        return node
    if isinstance(node, np.generic):
        return node.item()
    if isinstance(node, np.ndarray | jax.Array):
        arrays.append(np.asarray(node))
        return {"array": len(arrays) - 1}
    if type(node) in (tuple, list):
        return [_encode(each, arrays) for each in node]
    if CLASSES.get(type(node).__name__) is not type(node):
        raise TypeError(
            f"save takes only built-in models, and a file cannot hold the code in this {type(node).__name__}. Save the "
            "parameters' arrays with numpy.savez."
        )
    if dataclasses.is_dataclass(node):
        fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(node) if field.repr}
    else:
        fields = node._asdict() if hasattr(node, "_asdict") else vars(node)
    return {"class": type(node).__name__, "fields": {name: _encode(each, arrays) for name, each in fields.items()}}


def _decode(node: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(node, list):
        return tuple(_decode(each, arrays) for each in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:  # JAX would round float64 unless it is enabled.
        array = arrays[node["array"]]
        return jax.device_put(array) if jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype else array
    kind, fields = CLASSES[node["class"]], {name: _decode(each, arrays) for name, each in node["fields"].items()}
    if kind is gaussian.GaussianParams:
        return kind.tree_unflatten(fields["factored"], (fields["mean"], fields["spread"]))
    if kind is student.StudentTParams:
        return kind.tree_unflatten(None, (fields["normal"], fields["dof"]))
    return kind(**fields)
