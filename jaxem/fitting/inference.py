"""Using fitted parameters."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core import trees
from jaxem.core.checks import check_count, check_shape
from jaxem.core.model import Model
from jaxem.data import inspection
from jaxem.data.arrays import library
from jaxem.data.chunks import ahead, rechunk
from jaxem.data.dataset import Dataset, place
from jaxem.data.feed import Feed, receive
from jaxem.data.input import Input, layout_of
from jaxem.data.sequences import in_form_of
from jaxem.data.stream import Stream
from jaxem.data.table import Table
from jaxem.fitting.problem import check_params
from jaxem.fitting.programs import program

CHUNK_VALUES = 2**24
"""With `out`, about this many values are read and written at a time."""


def log_prob(model: Model, params: Any, data: Any, *, out: Any = None) -> Any:
    """The log-density of each row of `data`, as (rows,). With `out`, such as a memory map, it is filled in chunks.

    Examples:
        >>> model, params, x = example
        >>> jaxem.log_prob(model, params, x).shape
        (200,)
    """
    return _infer("log_prob", (), model, params, data, out)


def posterior(model: Model, params: Any, data: Any, *, top: int | None = None, out: Any = None) -> Any:
    """The probability of each component given each row, as (rows, components).

    With `top`, only the most probable, as a pair (probabilities, components), each (rows, top). `out` is an array to
    fill in chunks, such as a memory map, or with `top` a pair of them.

    Examples:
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

    Examples:
        >>> model, params, x = example
        >>> jaxem.predict(model, params, [[0.0, 1.0], [4.0, 5.0]]).tolist()
        [0, 1]
    """
    return _infer("predict", (), model, params, data, out)


def predict_brackets(model: Model, params: Any, data: Any) -> Any:
    """For a PCFG, the binary `Tree` of each sentence that is expected to have the most correct brackets.

    Each of its spans gets its most probable symbol. Unlike `predict`'s, the tree need not be one that the grammar has.
    """
    return _infer("predict_brackets", (), model, params, data, None)


def impute(model: Model, params: Any, data: Any, *, out: Any = None) -> Any:
    """`data`, with each NaN replaced by its mean given the rest of its row. For a pair (x, y), only y.

    A `Categorical` column gets its most probable category. With `out`, such as a memory map, it is filled in chunks.

    Examples:
        >>> model, params, _ = example
        >>> jaxem.impute(model, params, [[4.5, float("nan")]]).round(2).tolist()
        [[4.5, 4.0]]
    """
    return _infer("impute", (), model, params, data, out)


def _infer(question: str, options: tuple[Any, ...], model: Model, params: Any, data: Any, out: Any) -> Any:
    source, per_step = receive(model, data), model.sequential and question != "log_prob"
    params, _ = check_params(model, params, source.n_columns if isinstance(source, Input) else None)

    def answer(part: Input) -> Any:
        part = part._replace(weights=None, labels=None)
        model.check_shapes(params, part.n_columns)
        starts = part.layout.starts if part.layout is not None and per_step else None
        size = len(part.values) if per_step else part.n_rows
        answers, validity = _answer(question, options, size, model, params, place(model, part), starts)
        inspection.refuse_invalid(validity, model, part)
        return _filled(model, part, answers) if question == "impute" else answers

    def pieces() -> Iterator[Input]:
        for chunk in [source] if isinstance(source, Input) else ahead(source.chunks()):
            size = (
                CHUNK_VALUES * chunk.n_rows // max(1, len(chunk.values) * (chunk.values.shape[1] + model.n_components))
            )
            yield from rechunk([chunk], max(1, size))

    if out is not None:
        size = None if isinstance(source, Feed) else len(source.values) if per_step else source.n_rows
        return _write(map(answer, pieces()), out, size, model.n_components)
    if isinstance(source, Input):
        answers, layout = answer(source), source.layout
    else:
        parts, layouts = zip(*((jax.device_get(answer(part)), part.layout) for part in pieces()), strict=True)
        answers = jax.tree.map(lambda *leaves: _joined(leaves), *parts)
        layout = layout_of(np.concatenate([each.lengths for each in layouts])) if per_step else None
    if layout is None or not per_step:
        return answers
    if isinstance(data, Stream):
        return model.presented(question, jax.tree.map(layout.holding, answers))
    form = data[0] if model.support().n_responses else data
    return model.presented(question, jax.tree.map(lambda leaf: in_form_of(form, layout.holding(leaf)), answers))


@program("question", "options", "size")
def _answer(
    question: str, options: tuple[Any, ...], size: int, model: Model, params: Any, data: Dataset, starts: Array | None
) -> tuple[Any, Any]:
    """The answers for `size` rows, in their order. With the `starts` of sequences, for so many steps."""

    def places(table: Table) -> Array:
        numbers = jnp.arange(table.n_rows) if table.numbers is None else table.numbers
        if starts is None or table.lengths is None:
            return numbers
        steps = jnp.arange(table.x.shape[1])[None]
        return jnp.where(steps < table.lengths[:, None], starts[numbers][:, None] + steps, size).ravel()

    def in_order(leaf: Array) -> Array:
        if len(data.tables) == 1 and (starts is None or len(leaf) == size):
            return leaf[:size]
        where = jnp.concatenate([places(table) for table in data.tables])
        return jnp.zeros_like(leaf, shape=(size, *leaf.shape[1:])).at[where].set(leaf, mode="drop")

    answers = data.each(lambda table, model, params: getattr(model, question)(params, table, *options), model, params)
    if starts is not None:
        answers = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), answers)
    return jax.tree.map(lambda *parts: in_order(_joined(parts)), *answers), inspection.validate(model, data)


def _joined(parts: tuple[Array, ...]) -> Array:
    """Answers that grow with the length of their sequence are padded with zeros to the longest."""
    most = np.max([part.shape for part in parts], axis=0)
    arrays = library(*parts)
    return arrays.concatenate(
        [arrays.pad(part, [(0, 0), *((0, n) for n in (most - part.shape)[1:])]) for part in parts]
    )


def _filled(model: Model, given: Input, guesses: Any) -> Any:
    """Observed values come back in their own precision, which may be more than the working one."""
    if given.sparse:
        raise TypeError("A sparse matrix has no missing values to impute.")
    arrays, n_responses = jnp if trees.is_traced(guesses) else library(given.values), model.support().n_responses
    filled = arrays.where(arrays.isnan(given.values), guesses, given.values)
    return filled if n_responses == 0 else filled[:, -1] if n_responses == 1 else filled[:, -n_responses:]


def _write(parts: Iterable[Any], out: Any, size: int | None, n_components: int) -> Any:
    """The `size` of a stream is known only at its end."""
    targets, start = out if isinstance(out, tuple | list) else [out], 0
    for answers in map(jax.tree.leaves, parts):
        if len(answers) != len(targets):
            raise ValueError(f"out must hold {len(answers)} array(s), not {len(targets)}.")
        for target, part in zip(targets, answers, strict=True):
            check_shape("out", target, (size or max(len(target), start + len(part)), *part.shape[1:]), "the answers")
            _check_holds(target, part, n_components)
            target[start : start + len(part)] = part
        start += len(answers[0])
    for target in targets:
        check_shape("out", target, (start, *target.shape[1:]), "the answers")
    return out


def _check_holds(target: Any, part: Array, n_components: int) -> None:
    labels_fit = part.dtype.kind == "i" and target.dtype.kind in "iu" and np.iinfo(target.dtype).max >= n_components - 1
    if not (labels_fit or np.can_cast(part.dtype, target.dtype, "same_kind" if part.dtype.kind == "f" else "safe")):
        raise ValueError(f"out has type {target.dtype}, which cannot hold answers of type {part.dtype}.")
