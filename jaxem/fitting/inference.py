"""Using fitted parameters."""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxem.core.checks import check_count, check_shape
from jaxem.core.model import Model
from jaxem.data import inspection
from jaxem.data.intake import as_rows, as_table
from jaxem.data.table import Table
from jaxem.fitting.problem import check_params

CHUNK_VALUES = 2**24
"""With `out`, about this many values are read and written at a time."""


def log_prob(model: Model, params: Any, data: Any, *, out: Any = None) -> Any:
    """The log-density of each row of `data`, as (rows,). With `out`, such as a memory map, it is filled in chunks.

    >>> model, params, x = example
    >>> jaxem.log_prob(model, params, x).shape
    (200,)
    """
    return _infer("log_prob", (), model, params, data, out)


def posterior(model: Model, params: Any, data: Any, *, top: int | None = None, out: Any = None) -> Any:
    """The probability of each component given each row, as (rows, components).

    With `top`, only the most probable, as a pair (probabilities, components), each (rows, top). `out` is an array to
    fill in chunks, such as a memory map, or with `top` a pair of them.

    >>> model, params, x = example
    >>> jaxem.posterior(model, params, [[2.0, 2.0]]).round(2).tolist()
    [[0.5, 0.5]]
    """
    if top is not None:
        check_count("top", top)
        if top > model.n_components:
            raise ValueError(f"top is {top}, but the model has only {model.n_components} components.")
    return _infer("posterior", (top,), model, params, data, out)


def predict(model: Model, params: Any, data: Any, *, out: Any = None) -> Any:
    """The most probable component of each row, as (rows,). With `out`, such as a memory map, it is filled in chunks.

    >>> model, params, x = example
    >>> jaxem.predict(model, params, [[0.0, 1.0], [4.0, 5.0]]).tolist()
    [0, 1]
    """
    return _infer("predict", (), model, params, data, out)


def sample(model: Model, params: Any, key: Array, n: int) -> tuple[Array, Array]:
    """`n` independent rows, as (n, columns), and the component that each came from.

    >>> model, params, _ = example
    >>> x, z = jaxem.sample(model, params, jax.random.key(0), 5)
    >>> x.shape, z.shape
    ((5, 2), (5,))
    """
    check_count("n", n, minimum=0)
    return _sample(model, check_params(model, params, None)[0], key, n)


@functools.partial(jax.jit, static_argnames="n")
def _sample(model: Model, params: Any, key: Array, n: int) -> tuple[Array, Array]:
    return model.sample(params, key, n)


@functools.partial(jax.jit, static_argnames=("question", "options"))
def _answer(question: str, options: tuple[Any, ...], model: Model, params: Any, table: Table) -> tuple[Any, Any]:
    return getattr(model, question)(params, table, *options), inspection.validate(model, table)


def _infer(question: str, options: tuple[Any, ...], model: Model, params: Any, data: Any, out: Any) -> Any:
    rows = as_rows(data)
    params, _ = check_params(model, params, rows.shape[1])

    def answer(chunk: Any, first_row: int) -> Any:
        table = as_table(chunk)
        answers, validity = _answer(question, options, model, params, table)
        inspection.refuse_invalid(validity, model, chunk, table, first_row)
        return answers

    if out is None:
        return answer(rows, 0)
    size = max(1, CHUNK_VALUES // (rows.shape[1] + model.n_components))
    targets = out if isinstance(out, tuple | list) else [out]
    for start in range(0, len(rows), size):
        parts = jax.tree.leaves(answer(rows[start : start + size], start))
        if len(parts) != len(targets):
            raise ValueError(f"out must hold {len(parts)} array(s), not {len(targets)}.")
        for target, part in zip(targets, parts, strict=True):
            check_shape("out", target, (len(rows), *part.shape[1:]), "the answers")
            _check_holds(target, part, model.n_components)
            target[start : start + size] = part
    return out


def _check_holds(target: Any, part: Array, n_components: int) -> None:
    labels_fit = part.dtype.kind == "i" and target.dtype.kind in "iu" and np.iinfo(target.dtype).max >= n_components - 1
    if not (labels_fit or np.can_cast(part.dtype, target.dtype, "same_kind" if part.dtype.kind == "f" else "safe")):
        raise ValueError(f"out has type {target.dtype}, which cannot hold answers of type {part.dtype}.")
