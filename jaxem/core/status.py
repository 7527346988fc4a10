"""How a run ended."""

import enum


class Status(enum.IntEnum):
    """The outcome of a restart. From `COLLAPSED` on, each loses to all before it, whatever their objectives."""

    CONVERGED = 0
    RUNNING = 1
    MAX_PASSES = 2
    MAX_SECONDS = 3
    STALLED = 4
    """Random steps levelled off where a step of batch EM would still gain ten times the tolerance."""
    COINCIDENT = 5
    """Two components are all but equal: a saddle point, or more components than the data supports."""
    DECREASED = 6
    """The run settled below an objective that it had reached before."""
    COLLAPSED = 7
    """A component is at its variance floor in a direction in which the data varies."""
    NON_FINITE = 8
    """The objective or the next parameters were not finite. The last finite parameters are kept."""
    INVALID_INPUT = 9
    """Under `jit`, input that would otherwise have raised an error."""

    def __str__(self) -> str:
        return self.name.lower()
