"""Expectation-Maximization in JAX.

The public names are listed in `jaxem/api.py`. They load on first use, so that `jaxem --help` need not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxem.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        api = importlib.import_module("jaxem.api")
        if name != "__all__" and name not in getattr(api, "__all__", ()):
            raise AttributeError(f"module 'jaxem' has no attribute {name!r}")
        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*globals(), *__getattr__("__all__")]
