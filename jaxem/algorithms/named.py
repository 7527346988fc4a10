"""The EM variants of the literature, each as a choice of parts."""

import dataclasses
from typing import Any

from jaxem.algorithms.e_rules import Annealing, Drawing, Scheduled
from jaxem.algorithms.em import EM
from jaxem.algorithms.maximizers import ClosedForm, Gradient, Maximizer
from jaxem.algorithms.memories import Batch, Incremental, Memory, Stepwise
from jaxem.algorithms.schedules import Cooling, Growth, PowerDecay, Schedule, as_schedule
from jaxem.algorithms.sparse import Freezing, Lazy, Sparse
from jaxem.algorithms.squarem import Squarem
from jaxem.core.algorithm import Algorithm, BatchSize, check_algorithm
from jaxem.core.checks import check_number, check_type
from jaxem.core.rules import Hard, Rule, Sampled, Soft, Tempered


def em(
    e: Rule | Scheduled = Soft(), memory: Memory = Batch(), m: Maximizer = ClosedForm(), *, average: bool = False
) -> EM:
    """An algorithm from three parts. With `average`, it reports a running average of its parameters.

    Args:
        e: `Soft()`, `Hard()`, `Tempered(temperature)` or `Sampled(draws)`. Either number may be a function of the step.
        memory: `Batch(batch_size)`, `Stepwise(batch_size, step_size)`, `Incremental(batch_size)`, `Sparse(active)` or
            `Lazy(active)`.
        m: `ClosedForm()` or `Gradient(optimizer, steps)`.

    Examples:
        >>> minibatch_kmeans = jaxem.em(e=jaxem.Hard(), memory=jaxem.Stepwise(1024))
        >>> saem = jaxem.em(e=jaxem.Sampled(1), memory=jaxem.Stepwise(None))
    """
    if not isinstance(e, Scheduled):
        check_type("e", e, Rule, "an E rule such as jaxem.Soft()")
    check_type("memory", memory, Memory, "a memory such as jaxem.Batch()")
    check_type("m", m, Maximizer, "an M rule such as jaxem.ClosedForm()")
    if isinstance(e, Sampled):
        e = Drawing(as_schedule("draws", e.draws, lambda draws: draws >= 1, "at least 1"))
    if isinstance(e, Tempered):
        temperature = _temperature(e.temperature)
        e = Annealing(temperature, 0.0) if callable(e.temperature) else e
    if isinstance(memory, Stepwise):
        step_size = as_schedule("step_size", memory.step_size, lambda size: 0 < size <= 1, "above 0 and at most 1")
        memory = dataclasses.replace(memory, step_size=step_size)
    if isinstance(memory, Freezing):
        check_number("refresh_every", memory.refresh_every, lambda steps: steps >= 1, "at least 1")
    _check_combination(e, memory, m)
    return EM(e, memory, m, average)


def batch_em() -> EM:
    """An E step on all rows, then the exact M step (Dempster, Laird and Rubin, 1977).

    Examples:
        >>> model, params, x = example
        >>> print(jaxem.fit(model, x, algorithm=jaxem.batch_em(), init=params).status)
        converged
    """
    return em()


def hard_em() -> EM:
    """Viterbi or classification EM: each row goes wholly to its best component (Celeux and Govaert, 1992).

    It maximizes the log joint of the rows and their best components, which is a fit's `objective`.

    Examples:
        >>> algorithm = jaxem.hard_em()
    """
    return em(e=Hard())


def stepwise_em(
    batch_size: BatchSize = "auto", step_size: float | Schedule = PowerDecay(), *, average: bool = True
) -> EM:
    """An M step after each shuffled minibatch, from a running average of the statistics.

    `batch_size` is about 16 √rows unless given. `step_size`, a number or a function of the step, is the latest
    minibatch's share in that average. With `average`, the result is a running average of the parameters too (Cappé and
    Moulines, 2009; Liang and Klein, 2009).

    Examples:
        >>> algorithm = jaxem.stepwise_em(batch_size=256, step_size=jaxem.PowerDecay(exponent=0.6))
    """
    return em(memory=Stepwise(batch_size, step_size), average=average)


def incremental_em(batch_size: BatchSize = "auto") -> EM:
    """An M step after each block of rows, from the latest statistics of every block (Neal and Hinton, 1998).

    The first pass only fills the table, which holds one set of statistics and parameters per block.

    Examples:
        >>> algorithm = jaxem.incremental_em(batch_size=1024)
    """
    return em(memory=Incremental(batch_size))


def sparse_em(active: int = 16, refresh_every: int = 64) -> EM:
    """For many components: scores each row against only `active` of them (Neal and Hinton, 1998).

    A full pass renews the lists at least every `refresh_every` steps, and before the run may converge.

    Examples:
        >>> algorithm = jaxem.sparse_em(active=32)
    """
    return em(memory=Sparse(active, refresh_every))


def lazy_em(active: float = 0.125, refresh_every: int = 32) -> EM:
    """Revisits only the least certain rows, the share `active` of them (Thiesson, Meek and Heckerman, 2001).

    A full pass chooses them anew at least every `refresh_every` steps, and before the run may converge.

    Examples:
        >>> algorithm = jaxem.lazy_em(active=0.25)
    """
    return em(memory=Lazy(active, refresh_every))


def monte_carlo_em(draws: int | Schedule = Growth()) -> EM:
    """Replaces each row's posterior by draws from it (Wei and Tanner, 1990). `draws` may be a function of the step.

    Examples:
        >>> algorithm = jaxem.monte_carlo_em(draws=jaxem.Growth(start=5, rate=2))
    """
    return em(e=Sampled(draws))


def annealed_em(temperature: float | Schedule = Cooling(), perturbation: float = 0.1) -> EM:
    """Flattens the posterior by a temperature, a number or a function of the step (Ueda and Nakano, 1998).

    Each change of temperature adds noise of deviation `perturbation` to the parameters, in units of each component's
    own spread. The run converges only at the schedule's final temperature.

    Examples:
        >>> algorithm = jaxem.annealed_em(jaxem.Cooling(start=4.0, factor=0.8))
    """
    check_number("perturbation", perturbation, lambda size: size >= 0, "at least 0")
    return em(e=Annealing(_temperature(temperature), perturbation))


def generalized_em(optimizer: Any, batch_size: BatchSize = None, steps: int = 1) -> EM:
    """Replaces the M step by `steps` steps of an optax optimizer on the ELBO (Dempster, Laird and Rubin, 1977).

    On all rows, a step that would lower the ELBO is shortened until it does not. On minibatches of `batch_size` rows,
    the result is a running average of the parameters. Each new optimizer object compiles anew, so reuse one.

    Examples:
        >>> import optax
        >>> algorithm = jaxem.generalized_em(optax.adam(1e-2))
    """
    return em(memory=Batch(batch_size), m=Gradient(optimizer, steps), average=batch_size is not None)


def squarem(base: Algorithm = EM()) -> Squarem:
    """Extrapolates from every two steps of `base`, and keeps the result if it is no worse (Varadhan and Roland, 2008).

    `base` must be a smooth, deterministic map of the parameters, as batch EM is.

    Examples:
        >>> algorithm = jaxem.squarem()
    """
    check_algorithm(base, "base")
    plain = not isinstance(base, EM) or (
        isinstance(base.e, Soft | Tempered)
        and isinstance(base.memory, Batch)
        and not base.average
        and isinstance(base.m, ClosedForm)
    )
    if base.noisy or base.batch_size is not None or isinstance(base, Squarem) or not plain:
        raise ValueError(
            "squarem needs steps that are a smooth function of the parameters alone: a Soft or Tempered rule on all "
            "rows, the Batch memory, the ClosedForm M step and no averaging."
        )
    return Squarem(base)


def _temperature(temperature: float | Schedule) -> Schedule:
    return as_schedule("temperature", temperature, lambda value: value > 0, "above 0")


def _check_combination(e: Rule | Scheduled, memory: Memory, m: Maximizer) -> None:
    if isinstance(memory, Sparse) and not isinstance(e, Soft):
        raise ValueError("The Sparse memory divides each row's posterior, so it takes only the Soft rule.")
    if isinstance(memory, Lazy) and isinstance(e, Scheduled):
        raise ValueError("The Lazy memory freezes most of q, so its rule cannot be Sampled or change in temperature.")
    if isinstance(e, Annealing) and isinstance(m, Gradient):
        raise ValueError(
            "A changing temperature moves the parameters, which the Gradient M step's optimizer must do alone."
        )
    if isinstance(memory, Batch) and memory.batch_size is not None and isinstance(m, ClosedForm):
        raise ValueError(
            "The ClosedForm M step on a Batch of some rows would forget all others. Use the Stepwise or Incremental "
            "memory, or the Gradient M step."
        )
