import jax
import numpy as np

import jaxem
from tests.reference import blobs, rough_start


def test_gradients_match_finite_differences_of_converged_fits(x64):
    x, labels = blobs()
    rng, start = np.random.default_rng(0), rough_start("full", x, labels)
    weights, directions = rng.uniform(0.5, 2, 300), (rng.normal(size=x.shape), rng.normal(size=300))

    def converged(x, weights):
        reference = start
        for _ in range(400):
            reference = reference.step(x, weights)
        return reference

    def summary(params):
        return params.weights[0] + params.components.mean.sum() + params.components.covariance.sum()

    fitted = converged(x, weights).params
    gradients = jax.grad(lambda *a: summary(jaxem.fixed_point(start.model, fitted, a[0], weights=a[1])), (0, 1))(
        x, weights
    )
    ends = [summary(converged(x + h * directions[0], weights + h * directions[1]).params) for h in (1e-5, -1e-5)]
    np.testing.assert_allclose(sum(map(np.vdot, gradients, directions)), (ends[0] - ends[1]) / 2e-5, rtol=1e-6)
