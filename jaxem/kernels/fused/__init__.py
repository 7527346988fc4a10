"""A whole pass of a mixture in one kernel, for Hopper cards. Pallas is imported only when the kernel is called."""

from jaxem.kernels.fused.choice import Expansion, fused_or, runs_here
from jaxem.kernels.fused.features import Features, Levels, Linear, Products, SquaredNorm, Squares
from jaxem.kernels.fused.sums import ROUNDING, fused_sums
from jaxem.kernels.fused.tiles import Tiles, default_tiles, fits

__all__ = [
    "ROUNDING",
    "Expansion",
    "Features",
    "Levels",
    "Linear",
    "Products",
    "SquaredNorm",
    "Squares",
    "Tiles",
    "default_tiles",
    "fits",
    "fused_or",
    "fused_sums",
    "runs_here",
]
