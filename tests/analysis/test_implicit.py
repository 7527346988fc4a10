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


def test_gradients_in_a_prior_match_finite_differences(x64):
    x, labels = blobs()
    start = rough_start("diag", x, labels).params

    def model(weight):
        return jaxem.Mixture(jaxem.Gaussian("diag", jaxem.NormalPrior(covariance=3.0, covariance_weight=weight)), 3)

    def fit(weight):
        return jaxem.fit(model(weight), x, init=start, algorithm=jaxem.batch_em(), tol=0, max_passes=1000).params

    fitted = fit(5.0)
    slope = jax.grad(lambda weight: jaxem.fixed_point(model(weight), fitted, x).components.covariance.sum())(5.0)
    rise = fit(5.001).components.covariance.sum() - fit(4.999).components.covariance.sum()
    np.testing.assert_allclose(slope, rise / 0.002, rtol=1e-5)
