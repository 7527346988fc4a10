"""Standard errors of fitted parameters."""

from typing import Any

import jax
from jax import Array

from jaxem.analysis.bootstrap import by_bootstrap
from jaxem.analysis.curvature import by_information
from jaxem.core import trees
from jaxem.core.checks import check_choice, check_count
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats
from jaxem.data.intake import take_in

REPLICATES = 200


def standard_errors(
    model: Model,
    params: Any,
    data: Any,
    key: Array | None = None,
    *,
    method: str = "information",
    replicates: int | None = None,
    weights: Any = None,
    labels: Any = None,
    fixed: Any = None,
) -> Any:
    """The standard error of each entry of the converged `params`, in the same structure.

    Give it the `weights`, `labels` and `fixed` of the fit. Weights count rows. An entry that the data does not identify
    gets infinity from the information, and one that is fixed gets 0.

    Args:
        method: `"information"` inverts the observed information, in float64. `"bootstrap"` refits 200 resamples, or
            `replicates`, from `params`, and matches their components to those of `params`.

    Examples:
        >>> model, params, x = example
        >>> errors = jaxem.standard_errors(model, jaxem.fit(model, x, init=params).params, x)
        >>> print(f"{errors.components.mean[0, 0]:.1f}")
        0.1
    """
    check_choice("method", method, ("information", "bootstrap"))
    if trees.is_traced((model, params, data)):
        raise TypeError("standard_errors works on the host, so it cannot be used under jit, vmap or grad.")
    if method == "bootstrap":
        replicates = REPLICATES if replicates is None else replicates
        check_count("replicates", replicates, minimum=2)
        return by_bootstrap(model, params, take_in(model, data, weights, labels), key, fixed, replicates)
    if replicates is not None:
        raise ValueError("replicates is for method='bootstrap'.")
    if model.hard or not model.has_likelihood:
        raise TypeError(
            f"This {type(model).__name__} has no likelihood, and so no information. Use method='bootstrap'."
        )
    with jax.enable_x64(True):
        errors = by_information(model, params, take_in(model, data, weights, labels), fixed)
    return as_floats(errors)
