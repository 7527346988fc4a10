"""Missing values under a full covariance.

In whitened coordinates, a missing value lets the row slide along that column of the whitener. So the conditional mean
is the row with those directions projected out, and the conditional covariance is the projection onto them.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxem.families.gaussian.covariance import LOG_ROOT_TAU
from jaxem.kernels.products import contract_rows
from jaxem.kernels.reductions import offsets

UNROLLED = 4


def marginalize(mean: Array, whitener: Array, x: Array, n_gaps: int) -> tuple[Array, Array, Array]:
    """For each component and each row of `x`, which has at most `n_gaps` missing values:

    - the conditional mean of z, as (components, columns, rows);
    - an orthonormal basis of the directions that are unknown, padded with zeros to a leading axis of `n_gaps`;
    - what integrating over them adds to the log-density, as (components, rows).
    """
    whitener = jnp.broadcast_to(whitener, (len(mean), *whitener.shape[1:]))
    missing = jnp.isnan(x.T)
    order = missing * jnp.cumsum(missing, axis=0)
    z = contract_rows("kij,kjn->kin", whitener, offsets(x.T[None], mean[:, :, None], gaps=True))

    def extend(gap: Array | int, found: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, basis, log_volume = found
        direction = contract_rows("kij,jn->kin", whitener, (order == gap + 1).astype(x.dtype))
        earlier = basis[:gap] if isinstance(gap, int) else basis
        direction -= (earlier * (earlier * direction[None]).sum(2, keepdims=True)).sum(0)
        square = jnp.square(direction).sum(1)
        square = jnp.where(square > 0, square, 1)
        direction *= lax.rsqrt(square)[:, None]
        z -= direction * (direction * z).sum(1, keepdims=True)
        return z, basis.at[gap].set(direction), log_volume - jnp.log(square) / 2

    log_volume = jnp.broadcast_to(LOG_ROOT_TAU * missing.sum(0, dtype=x.dtype), z[:, 0].shape)
    found = z, jnp.zeros((n_gaps, *z.shape), z.dtype), log_volume
    if n_gaps > UNROLLED:
        return lax.fori_loop(0, n_gaps, extend, found)
    for gap in range(n_gaps):
        found = extend(gap, found)
    return found
