"""The `jaxem` command. Nothing here imports JAX before the arguments are understood, so that `--help` is quick."""

import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxem.cli.arguments import parse

EXTRAS = {"duckdb": "cli", "pyarrow": "cli", "matplotlib": "plot"}


def launch() -> None:
    """`main`, with the settings that suit a process of its own."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # XLA logs a harmless error for each program that it reloads.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that temporary files are removed.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    gc.set_threshold(200_000)  # Imports and tracing make many objects, and little garbage.
    status = main(cache=Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser(), "jaxem"))
    gc.freeze()
    sys.exit(status)


def main(arguments: Sequence[str] | None = None, cache: Path | None = None) -> int:
    """Run a command, and return its exit status. Python's development mode, `-X dev`, lets a traceback through."""
    flags = parse(arguments)
    try:
        import jax

        if cache is not None:
            jax.config.update("jax_compilation_cache_dir", str(cache))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        with jax.enable_x64(flags.dtype == "float64"):
            importlib.import_module(f"jaxem.cli.commands.{flags.command}").run(flags)
        sys.stdout.flush()
    except BrokenPipeError:  # As from `| head`. Python would fail again on flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print("jaxem: Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        print(f"jaxem: {_explain(error)}", file=sys.stderr)
        return 1
    return 0


def _explain(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and (package := str(error.name).partition(".")[0]) in EXTRAS:
        return f"This needs {package}: pip install 'jaxem[{EXTRAS[package]}]'"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    expected = isinstance(error, ValueError | OSError | FloatingPointError | MemoryError)
    return str(error) if expected and str(error) else f"{type(error).__name__}: {error}"
