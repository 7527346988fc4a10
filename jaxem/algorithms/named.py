"""The EM variants of the literature, each as a choice of parts."""

from typing import Any

from jaxem.algorithms.em import EM
from jaxem.algorithms.maximizers import Gradient
from jaxem.algorithms.memories import Batch, Stepwise
from jaxem.algorithms.schedules import PowerDecay, Schedule, as_schedule
from jaxem.core.checks import check_count


def batch_em() -> EM:
    """EM as Dempster, Laird and Rubin (1977) gave it: an E step on all rows, then the exact M step."""
    return EM()


def stepwise_em(batch_size: int = 4096, step_size: float | Schedule = PowerDecay(), average: bool = True) -> EM:
    check_count("batch_size", batch_size)
    schedule = as_schedule("step_size", step_size, lambda size: 0 < size <= 1, "above 0 and at most 1")
    return EM(memory=Stepwise(batch_size, schedule), average=average)


def generalized_em(optimizer: Any, batch_size: int | None = None, steps: int = 1) -> EM:
    return EM(memory=Batch(batch_size), m=Gradient(optimizer, steps), average=batch_size is not None)
