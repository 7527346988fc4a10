"""Fits in each place that data can be. As a script, it makes them on 8 devices, or as one of 2 processes."""

import json
import os
import sys

import jax
import numpy as np
import optax

import jaxem

RNG = np.random.default_rng(0)
MEANS = np.array([[0.0, 0], [3, 1], [0, 4]])
X = (MEANS[np.sort(RNG.integers(3, size=6001))] + RNG.normal(size=(6001, 2))).astype(np.float32)
SEQUENCES = [
    MEANS[np.cumsum(RNG.uniform(size=n) < 0.1) % 3] + RNG.normal(size=(n, 2)) for n in RNG.integers(25, 33, 61)
]
MIXTURE, HMM = jaxem.Mixture(jaxem.Gaussian("diag"), 3), jaxem.HMM(jaxem.Gaussian("diag"), 3)
ALGORITHMS = {
    "stepwise": jaxem.stepwise_em(1024),
    "incremental": jaxem.incremental_em(1024),
    "generalized": jaxem.generalized_em(optax.adam(0.05)),
}


def fits(rows, sequences, **options):
    components, thirds = jaxem.GaussianParams(MEANS + 0.5, np.full((3, 2), 2.0)), np.full(3, 1 / 3)
    start, batch = jaxem.MixtureParams(thirds, components), {"algorithm": jaxem.batch_em(), "tol": 0, "max_passes": 4}
    results = {
        "mixture": jaxem.fit(MIXTURE, rows, init=start, **batch, **options),
        "hmm": jaxem.fit(HMM, sequences, init=jaxem.HMMParams(thirds, [thirds] * 3, components), **batch, **options),
        **{name: jaxem.fit(MIXTURE, rows, init=start, algorithm=a, **options) for name, a in ALGORITHMS.items()},
    }
    leaves = {name: jax.tree.leaves((each.log_likelihood, each.params)) for name, each in results.items()}
    return {name: np.concatenate([np.ravel(leaf) for leaf in each]).tolist() for name, each in leaves.items()}


def on_devices():
    jax.config.update("jax_num_cpu_devices", 8)
    mesh = jax.make_mesh((4, 2), ("data", "model"))
    found = fits(X, SEQUENCES, mesh=mesh)
    sharded = jax.device_put(np.tile(X[1:], (3, 1)), jax.NamedSharding(mesh, jax.P("data")))
    params = jaxem.fit(MIXTURE, sharded).params
    np.testing.assert_allclose(
        jaxem.log_prob(MIXTURE, params, sharded)[:6000], jaxem.log_prob(MIXTURE, params, X[1:]), atol=1e-5
    )
    return found


def as_process(port, number):
    jax.distributed.initialize(f"127.0.0.1:{port}", 2, number, coordinator_bind_address=f"127.0.0.1:{port}")
    mesh = jax.make_mesh((2,), ("rows",))
    rows, sequences = (X[:2000], SEQUENCES[:20]) if number == 0 else (jaxem.Stream(X[2000:]), SEQUENCES[20:])
    found = fits(rows, sequences, mesh=mesh)

    halves = jax.make_array_from_process_local_data(jax.NamedSharding(mesh, jax.P("rows")), X[:6000][number::2])
    start = jaxem.init_params(MIXTURE, X)
    np.testing.assert_allclose(*(jaxem.e_step(MIXTURE, start, each).bound for each in (halves, X[:6000])), rtol=1e-6)

    def chunks(fault):
        yield X
        if number == 1:
            fault()

    for name, fault in (("raised", lambda: 1 / 0), ("died", lambda: os._exit(0))):
        try:
            jaxem.fit(MIXTURE, jaxem.Stream(lambda fault=fault: chunks(fault)), mesh=mesh)
        except (RuntimeError, ConnectionError, ZeroDivisionError) as error:
            found[name] = str(error)
    return found


if __name__ == "__main__":
    print(json.dumps(as_process(*map(int, sys.argv[1:])) if sys.argv[1:] else on_devices()), flush=True)
    os._exit(0)  # jax.distributed would wait for the process that died.
