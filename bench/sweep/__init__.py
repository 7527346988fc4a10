"""Every model, family, algorithm and use of a fit, at three sizes and in shapes that no other suite has."""

from bench.sweep.run import sweep

__all__ = ["sweep"]
