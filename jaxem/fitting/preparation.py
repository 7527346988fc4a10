"""From what the user gave to a problem, a plan and a checkpoint."""

import os
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxem.core import trees
from jaxem.core.checks import check_choice, check_count, check_type
from jaxem.core.model import Model
from jaxem.core.numbers import float_type
from jaxem.data.chunks import rechunk
from jaxem.data.feed import Feed
from jaxem.data.hosts import Hosts
from jaxem.data.input import Input, checksums
from jaxem.fitting import seeding
from jaxem.fitting.driver import NEEDS_THE_HOST
from jaxem.fitting.problem import Problem, check_params, pose
from jaxem.kernels import device
from jaxem.storage.checkpoints import Checkpoint


def prepare(
    model: Model,
    source: Input | Feed,
    key: Array | None,
    init: Any,
    restarts: int | None = None,
    fixed: Any = None,
    mesh: Mesh | None = None,
) -> tuple[Problem, Array, Any]:
    """Check what the user gave, and return the problem, the key and `init` in the forms that planning needs."""
    if restarts is not None:
        check_count("restarts", restarts)
    if isinstance(init, str):
        check_choice("init", init, seeding.METHODS)
    key = jax.random.key(0) if key is None else key
    check_type("key", key, jax.Array | np.ndarray, "a key such as jax.random.key(0)")
    if fixed is not None and (init is None or isinstance(init, str)):
        raise ValueError("fixed needs parameters as init, to hold them at. init_params gives some to edit.")
    problem = pose(model, source, restarts or 1, mesh)
    if init is not None and not isinstance(init, str):
        init, valid = check_params(model, init, problem.data.n_columns)
        problem = problem._replace(model=problem.model.holding(init, fixed))
        if trees.is_traced(valid):
            problem = problem._replace(valid=problem.valid & valid)
    return problem, key, init


def is_tiny(model: Model, source: Input | Feed) -> bool:
    """Whether a whole fit takes milliseconds, so that all the waiting is for the compiler."""
    if isinstance(source, Feed) or not (model.has_statistics and device.on_cpu()):
        return False
    return len(source.values) * model.row_cost(source.n_columns) <= 2**14


def open_checkpoint(
    path: str | os.PathLike[str], model: Model, problem: Problem, source: Input | Feed, options: dict[str, Any]
) -> Checkpoint:
    if trees.is_traced((problem, options)):
        raise ValueError(NEEDS_THE_HOST)
    data = source.checksums() if isinstance(source, Feed) else [checksums(rechunk([source]))]
    identity = {"model": model, "data": data, "fixed": problem.model.fixed, "precision": str(float_type()), **options}
    return Checkpoint(path, identity, source.hosts if isinstance(source, Feed) else Hosts())


def refuse_gradients(inputs: Any) -> Any:
    return jax.tree.map(lambda leaf: _not_differentiable(leaf) if trees.is_traced(leaf) else leaf, inputs)


@jax.custom_jvp
def _not_differentiable(inputs: Any) -> Any:
    return inputs


@_not_differentiable.defjvp
def _(primals: Any, tangents: Any) -> Any:
    raise TypeError(
        "fit cannot be differentiated through its loop. Fit on jax.lax.stop_gradient of the inputs, and pass the "
        "result's params with the inputs themselves to jaxem.fixed_point."
    )
