"""Compiling for NVIDIA cards that are not there. This needs jax's CUDA plugin and ptxas, but no driver."""

import contextlib
import functools
import importlib.metadata
import itertools
import os
import re
import tempfile
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
import pytest
from jax.experimental import topologies
from jax.experimental.compilation_cache import compilation_cache

from jaxem.kernels import device
from jaxem.kernels.fused import choice

KIB, MIB, GIB = 2**10, 2**20, 2**30
_SERIAL_NUMBERS = itertools.count()


class Card(NamedTuple):
    name: str
    generation: int
    multiprocessors: int
    float_units: int
    shared_bytes: int
    cache_bytes: int
    gigahertz: float
    bytes_per_second: int


H100 = Card("NVIDIA H100 80GB HBM3", 9, 132, 128, 228 * KIB, 50 * MIB, 1.98, 3350 * 10**9)
A100 = Card("NVIDIA A100-SXM4-80GB", 8, 108, 64, 164 * KIB, 40 * MIB, 1.41, 2039 * 10**9)


class Kernel(NamedTuple):
    """What ptxas says of a Mosaic GPU kernel."""

    name: str
    registers: int
    spilled_bytes: int


class Program(NamedTuple):
    text: str
    """The optimized HLO."""
    temporary_bytes: int
    kernels: list[Kernel]

    def count(self, operation):
        """The instructions with this opcode, such as "all-reduce", whether or not they are asynchronous."""
        return len(re.findall(rf"\s{operation}(?:-start)?\(", self.text))

    def largest_dimension(self):
        """Of any array that the program writes to memory."""
        written = re.findall(r" = (.*?) (?:fusion|copy|custom-call|sort)\(", self.text)
        return max(int(size) for each in written for size in re.findall(r"(?<=[\[,])\d+(?=[\],])", each))

    @property
    def coarse_products(self):
        """The matrix products that may round float32 operands to TF32."""
        types = dict(re.findall(r"(%[\w.\-]+) = (\w+)\[", self.text))
        products = re.findall(r".* (?:dot|custom-call)\((%[\w.\-]+)(.*)", self.text)
        return [
            rest
            for operand, rest in products
            if types.get(operand) == "f32"
            and re.search("contracting_dim", rest)
            and not re.search("highest|bf16_bf16_f32_x6", rest, re.I)
        ]

    @property
    def launches(self):
        """The calls of Mosaic GPU kernels."""
        return self.text.count('custom_call_target="mosaic_gpu')


def _has_plugin():
    return any(re.fullmatch(r"jax.cuda\d+.pjrt", each.name or "") for each in importlib.metadata.distributions())


needs_pallas = pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="needs jax 0.11.2 or later")
needs_hopper = pytest.mark.skipif(not choice.runs_here(), reason="needs a Hopper card, and jax 0.11.2 or later")
needs_compiler = pytest.mark.skipif(
    jax.__version_info__ < (0, 11, 2) or not _has_plugin(), reason="needs jax 0.11.2 or later, with its CUDA plugin"
)


@functools.cache
def mesh_of(card, count=1):
    """`count` cards on one host, along the axis "rows"."""
    try:
        topology = topologies.get_topology_desc(platform="cuda", target_config=_describe(card), topology=f"1x1x{count}")
    except NotImplementedError:
        pytest.fail("The CUDA plugin did not load. Without a card, set JAX_PLATFORMS=cpu.")
    return jax.sharding.Mesh(np.array(topology.devices), ("rows",))


def shaped(*shape, dtype=np.float32, sharding=None):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def compile_for(card, function, *arguments, count=1, fused=True):
    """Compile `function` as jaxem would trace it on `count` of `card`.

    The leaves of `arguments` are arrays or shapes. They are replicated, unless sharded over `mesh_of(card, count)`.
    """
    everywhere = jax.NamedSharding(mesh_of(card, count), jax.P())

    def place(leaf):
        if isinstance(leaf, jax.ShapeDtypeStruct) and leaf.sharding is not None:
            return leaf
        return shaped(*np.shape(leaf), dtype=jax.numpy.result_type(leaf), sharding=everywhere)

    with as_if_on(card, fused), _numbered_kernels(), _ptxas_report() as report:
        traced = jax.jit(function).trace(*jax.tree.map(place, arguments))
        compiled = traced.lower(lowering_platforms=("cuda",)).compile()
    found = re.findall(r"properties for (\w+?)_\d+_mosaic.*?(\d+) bytes spill st.*?Used (\d+) reg", report[0], re.S)
    kernels = [Kernel(name, int(registers), int(spilled)) for name, spilled, registers in found]
    return Program(compiled.as_text(), compiled.memory_analysis().temp_size_in_bytes, kernels)


@contextlib.contextmanager
def as_if_on(card, fused=True):
    """Make jaxem's choices those for `card`. What was traced for another device is forgotten, before and after."""
    stand_in = SimpleNamespace(
        platform="gpu",
        device_kind=card.name,
        compute_capability=f"{card.generation}.0",
        core_count=card.multiprocessors,
        memory_stats=lambda: {"bytes_limit": 60 * GIB},
    )
    jax.clear_caches()
    try:
        with (
            mock.patch.object(device, "device", lambda: stand_in),
            mock.patch.object(choice, "requested", lambda: fused),
        ):
            yield
    finally:
        jax.clear_caches()


def _numbered_kernels():
    """Mosaic GPU remembers the kernels that a process has compiled, and would not run ptxas on them again."""
    from jax.experimental.pallas import mosaic_gpu

    kernel, number = mosaic_gpu.kernel, next(_SERIAL_NUMBERS)

    def numbered(*arguments, kernel_name, **options):
        return kernel(*arguments, kernel_name=f"{kernel_name}_{number}", **options)

    return mock.patch.object(mosaic_gpu, "kernel", numbered)


@contextlib.contextmanager
def _ptxas_report():
    """Yield a list, and leave in it what ptxas printed. It prints from C++, and not for a program that is cached."""
    report, cached, stdout = [], jax.config.jax_enable_compilation_cache, os.dup(1)
    with tempfile.TemporaryFile("w+") as file, mock.patch.dict(os.environ, MOSAIC_GPU_DUMP_PTXAS="1"):
        _use_cache(False)
        os.dup2(file.fileno(), 1)
        try:
            yield report
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)
            _use_cache(cached)
        file.seek(0)
        report.append(file.read())


def _use_cache(enabled):
    jax.config.update("jax_enable_compilation_cache", enabled)
    compilation_cache.reset_cache()


def _describe(card):
    """XLA's `GpuTargetConfigProto`, as text."""
    extension = "ACCELERATED_FEATURES" if card.generation >= 9 else "NONE"
    fields = {
        "name": f'"{card.name}"',
        "cuda_compute_capability": f"{{major: {card.generation}, feature_extension: {extension}}}",
        "core_count": card.multiprocessors,
        "fpus_per_core": card.float_units,
        "clock_rate_ghz": card.gigahertz,
        "device_memory_size": 80 * GIB,
        "memory_bandwidth": card.bytes_per_second,
        "l2_cache_size": card.cache_bytes,
        "shared_memory_per_core": card.shared_bytes,
        "shared_memory_per_block_optin": card.shared_bytes - KIB,
        "shared_memory_per_block": 48 * KIB,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": 2048,
        **{f"registers_per_{unit}_limit": 2**16 for unit in ("core", "block")},
        **{f"thread_dim_limit_{axis}": most for axis, most in zip("xyz", (1024, 1024, 64), strict=True)},
        **{f"block_dim_limit_{axis}": 2**bits - 1 for axis, bits in zip("xyz", (31, 16, 16), strict=True)},
        **{f"{part}_version": '"13.0.0"' for part in ("driver", "runtime", "compile_time_toolkit")},
        "dnn_version": '"9.12.0"',
    }
    info = " ".join(f"{name}: {value}" for name, value in fields.items())
    return f'platform_name: "CUDA" device_description_str: "{card.name}" gpu_device_info {{{info}}}'
