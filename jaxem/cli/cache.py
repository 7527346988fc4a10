"""Keeping compiled programs from one run of the command to the next.

JAX's own cache finds a program by its lowered text, so every process traces and lowers it again, which takes most of
a small fit's time. The command runs only jaxem's own functions on built-in models, so here a program is found by its
function and the types of its arguments. That is why this is no part of the library, where users bring their own code.
"""

import contextlib
import functools
import hashlib
import importlib
import inspect
import os
import pickle
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from jaxem.core.trees import is_traced
from jaxem.storage.files import replacing

_jit = jax.jit


def keep_programs_in(folder: Path) -> None:
    """To be called before the library is first used, since it then applies `jax.jit` to its functions."""
    if jax.default_backend() != "cpu":  # There, lowering also registers kernels that a program needs.
        jax.config.update("jax_compilation_cache_dir", str(folder))
        return
    jax.config.update("jax_enable_compilation_cache", False)  # A program that it has loaded cannot be saved again.
    jax.jit = functools.partial(_remembering, folder / _digest(_circumstances()))  # type: ignore[assignment]
    try:
        importlib.import_module("jaxem.api")
    finally:
        jax.jit = _jit


def _circumstances() -> Any:
    """Besides its arguments, all that a program depends on. It is compiled for this machine's instructions."""
    sources = [(path, path.stat().st_mtime_ns) for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("JAX", "XLA")))
    return sources, settings, jax.__version__, jaxlib.__version__, np.__version__, platform.node(), os.cpu_count()


def _remembering(folder: Path, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """As `jax.jit`."""
    jitted, signature, programs = _jit(function, **options), inspect.signature(function), {}
    if set(options) - {"static_argnames"}:
        return jitted
    static_names = np.atleast_1d(options.get("static_argnames", ())).tolist()

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        dynamic = dict(signature.bind(*args, **kwargs).arguments)
        static = {name: dynamic.pop(name) for name in static_names if name in dynamic}
        leaves, structure = jax.tree.flatten(dynamic)
        if is_traced(leaves):
            return jitted(*args, **kwargs)
        key = *static.items(), structure, *map(jax.typeof, leaves), jax.enable_x64.value
        if key not in programs:
            flat = _jit(lambda leaves: function(**structure.unflatten(leaves), **static))
            path = folder / _digest((function.__module__, function.__qualname__, key))
            programs[key] = _load(path) or _save(path, flat.lower(leaves).compile())
        return programs[key](leaves)

    return call


def _load(path: Path) -> Any:
    try:
        program = deserialize_and_load(*pickle.loads(path.read_bytes()), execution_devices=jax.devices()[:1])
    except Exception:  # Absent or damaged, it is made anew.
        return None
    _link_lapack()
    return program


def _save(path: Path, program: Any) -> Any:
    with contextlib.suppress(OSError):  # A cache that cannot be written costs only time.
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(pickle.dumps(serialize(program)))
    return program


@functools.cache
def _link_lapack() -> None:
    """JAX does so on lowering a call to it. A loaded program would otherwise jump to a null pointer."""
    _jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
