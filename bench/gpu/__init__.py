"""jaxem on a card, on both of its paths and beside its peers. Without a card, it only tries itself on tiny data."""

from bench.gpu.suite import gpu
from bench.gpu.tiles import tiles

__all__ = ["gpu", "tiles"]
