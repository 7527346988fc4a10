"""The compiled programs that a fit calls one after another, and compiling them side by side."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import jax

from jaxem.core.trees import is_traced
from jaxem.data.chunks import in_background

T = TypeVar("T")

MOST_MAPS = 45_000
"""Linux ends a process at 65,530 memory maps, and each program for a CPU takes hundreds."""

UNOPTIMIZED = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
}

_compilers: contextvars.ContextVar[ThreadPoolExecutor | None] = contextvars.ContextVar("compilers", default=None)
_hasty = contextvars.ContextVar("hasty", default=False)
_grown = threading.Event()


def program(*static_argnames: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`jax.jit`, for a function that the host calls."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @functools.partial(jax.jit, static_argnames=static_argnames)
        @functools.wraps(function)
        def jitted(*arguments: Any) -> Any:
            _grown.set()
            with _compiling_on(None):  # The programs that this one calls are part of it.
                return function(*arguments)

        unoptimized = jax.jit(jitted, static_argnames=static_argnames, compiler_options=UNOPTIMIZED)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            chosen, compilers = unoptimized if _hasty.get() else jitted, _compilers.get()
            if compilers is not None:
                in_background(compilers, chosen.lower(*jax.tree.map(_shape, arguments)).compile)
            if not (_hasty.get() or _grown.is_set()) or _nested(arguments):  # Only an outermost `jit` may have options.
                return jitted(*arguments)
            if _grown.is_set():
                _make_room()
            return chosen(*arguments)

        return call

    return decorate


def context(hasty: bool) -> contextvars.Context:
    """Programs called in a `hasty` one compile in about half the time, and run several times slower."""
    made = contextvars.copy_context()
    made.run(_hasty.set, hasty)
    return made


@contextlib.contextmanager
def compiling_ahead() -> Iterator[None]:
    """Each program that is traced in this block is compiled meanwhile, for a later call on values of those shapes."""
    with ThreadPoolExecutor(3, "jaxem") as compilers, _compiling_on(compilers):
        yield


@contextlib.contextmanager
def _compiling_on(compilers: ThreadPoolExecutor | None) -> Iterator[None]:
    token = _compilers.set(compilers)
    try:
        yield
    finally:
        _compilers.reset(token)


def _nested(arguments: Any) -> bool:
    """Under `jit`, even a constant is traced."""
    return is_traced((arguments, jax.device_put(False)))


def _shape(leaf: Any) -> Any:
    if not is_traced(leaf):
        return leaf
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, weak_type=jax.typeof(leaf).weak_type)


def _make_room() -> None:
    _grown.clear()
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > MOST_MAPS:
        jax.clear_caches()
