"""Drawing data from a model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core.checks import check_count
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats
from jaxem.core.rows import Block
from jaxem.data.arrays import as_rows
from jaxem.data.sequences import Sequences, as_sequences, in_form_of
from jaxem.data.table import Table
from jaxem.fitting.problem import check_params
from jaxem.fitting.programs import program

AT_ONCE = 2**18
"""More rows are drawn in blocks, so that only the result takes memory."""


def sample(model: Model, params: Any, key: Array, n: Any) -> tuple[Any, Any]:
    """`n` independent rows, as (n, columns), and the component that each came from.

    For a regression `n` is the covariates, and the rows are their responses. For an HMM it is a length, or a list of
    lengths, which gives `Sequences`. A PCFG gives `n` sentences, as `Sequences`, and a list of their trees.

    Examples:
        >>> model, params, _ = example
        >>> x, z = jaxem.sample(model, params, jax.random.key(0), 5)
        >>> x.shape, z.shape
        ((5, 2), (5,))
    """
    if model.draws_lengths:
        check_count("n", n)
        x, z = model.sample(check_params(model, params, None)[0], key, n, None)
        return Sequences(x), z
    n_responses, covariates, layout = model.support().n_responses, None, None
    if n_responses:
        if isinstance(n, int):
            raise TypeError("A regression draws responses, so it takes their covariates in place of a number of rows.")
        layout = as_sequences(n, "The covariates") if model.sequential else None
        covariates = as_floats(as_rows(n if layout is None else layout.values, "The covariates"))
    elif model.sequential:
        lengths = np.atleast_1d(n)
        layout = Sequences.concatenated(np.empty(int(max(lengths.sum(), 0)), bool), lengths)
    else:
        check_count("n", n, minimum=0)
    params, _ = check_params(model, params, None if covariates is None else covariates.shape[1] + n_responses)
    if layout is None:
        return _rows(model, params, key, n if covariates is None else len(covariates), covariates)
    opens = np.isin(np.arange(len(layout.values)), layout.starts)
    x, z = map(layout.holding, _steps(model, params, key, opens, covariates))
    if n_responses:
        return in_form_of(n, x), in_form_of(n, z)
    return (x, z) if np.ndim(n) else (x.values, z.values)


@program("n")
def _rows(model: Model, params: Any, key: Array, n: int, covariates: Array | None) -> tuple[Array, Array]:
    if n <= AT_ONCE:
        return model.sample(params, key, n, covariates)

    def draw(block: Block) -> tuple[Array, Array]:
        own = jax.random.fold_in(key, block.numbers[0])
        return model.sample(params, own, len(block.x), None if covariates is None else block.x)

    row = jax.eval_shape(lambda: model.sample(params, key, 1, None if covariates is None else covariates[:1]))[0]
    return Table(jnp.zeros((n, 0)) if covariates is None else covariates).map(draw, 8 * row.size)


@program()
def _steps(model: Model, params: Any, key: Array, opens: Array, covariates: Array | None) -> tuple[Array, Array]:
    return model.sample(params, key, opens, covariates)
