"""jaxem demo: a first fit, told in plain words."""

import argparse
import itertools

import numpy as np

from jaxem.families.gaussian import Gaussian
from jaxem.fitting.fit import fit
from jaxem.fitting.inference import posterior
from jaxem.models.mixture import Mixture

# Customers, then the mean and deviation of dollars spent on a visit and of visits a month.
SEGMENTS = [(60, (25, 3), (7, 0.9)), (55, (45, 9), (10, 1.8)), (35, (95, 4), (18, 1.2))]


def run(flags: argparse.Namespace) -> None:
    rng = np.random.default_rng(7)
    customers = np.concatenate([rng.normal(mean, deviation, (size, 2)) for size, mean, deviation in SEGMENTS])
    hidden = np.repeat(range(len(SEGMENTS)), [size for size, _, _ in SEGMENTS])

    model = Mixture(Gaussian("diag"), len(SEGMENTS))
    params = fit(model, customers).params
    probabilities = np.asarray(posterior(model, params, customers))
    found, sureness = probabilities.argmax(1), probabilities.max(1)

    lines = [
        f"We simulated {len(customers)} customers in {len(SEGMENTS)} segments, and hid which segment each belongs to.",
        "From their spending and visits alone, EM found:\n",
    ]
    means = np.asarray(params.components.mean)
    for number, k in enumerate(np.argsort(means[:, 0]), 1):
        lines.append(
            f"  Segment {number}: {np.sum(found == k)} customers who spend about ${means[k, 0]:.0f} a visit and come "
            f"{means[k, 1]:.1f} times a month ({sureness[found == k].mean():.1%} sure, on average)."
        )
    right = max(np.sum(np.array(names)[found] == hidden) for names in itertools.permutations(range(len(SEGMENTS))))
    spending, visits = customers[sureness.argmin()]
    lines += [
        f"\n{right} of the {len(customers)} are back in their true segment, and {np.sum(sureness > 0.95)} assignments "
        "are over 95% sure.",
        f"The least sure ({sureness.min():.0%}) spends ${spending:.0f} and comes {visits:.1f} times a month.",
    ]
    print("\n".join(lines))
