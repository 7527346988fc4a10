"""Gaussian EM in PyTorch, written out and through scikit-learn's array API. Products are in plain float32."""

import numpy as np

from bench import gaussian_peers
from bench.gaussian_peers import Iterate, torch_device
from bench.synthetic import Gaussians, Task


def pytorch(task: Task) -> Iterate:
    """The expanded form, as two products around a softmax, in chunks of a gigabyte."""
    import torch

    x, full = torch.from_numpy(task.x).to(torch_device()), task.covariance == "full"
    n_columns = task.x.shape[1]

    def step(weights: torch.Tensor, means: torch.Tensor, covariances: torch.Tensor) -> tuple[torch.Tensor, ...]:
        precisions = torch.linalg.inv(covariances) if full else 1 / covariances
        slopes = (precisions @ means[:, :, None])[:, :, 0] if full else precisions * means
        log_determinants = torch.logdet(covariances) if full else covariances.log().sum(1)
        constants = weights.log() - (log_determinants + (slopes * means).sum(1)) / 2
        coefficients = torch.cat([slopes, -precisions.flatten(1) / 2], 1)
        counts, sums = torch.zeros_like(weights), torch.zeros_like(coefficients)
        for rows in x.split(2**28 // max(coefficients.shape)):
            features = torch.cat([rows, (rows[:, :, None] * rows[:, None]).flatten(1) if full else rows * rows], 1)
            responsibilities = torch.addmm(constants, features, coefficients.T).softmax(1)
            counts += responsibilities.sum(0)
            sums.addmm_(responsibilities.T, features)
        means, second = (sums / counts[:, None]).tensor_split([n_columns], 1)
        squares = means[:, :, None] * means[:, None] if full else means * means
        return counts / len(x), means, second.reshape(squares.shape) - squares

    def iterate(n: int) -> Gaussians:
        params = tuple(torch.tensor(each, device=x.device) for each in task.start)
        for _ in range(n):
            params = step(*params)
        return Gaussians(*(each.cpu().numpy() for each in params))

    return iterate


def scikit_learn(task: Task) -> Iterate:
    import sklearn
    import torch
    from sklearn.mixture import GaussianMixture

    sklearn.set_config(array_api_dispatch=True)
    weights, means, covariances = task.start
    precisions = np.linalg.inv(covariances) if task.covariance == "full" else 1 / covariances
    x, *start = (torch.from_numpy(each).to(torch_device()) for each in (task.x, weights, means, precisions))
    options = dict(zip(("weights_init", "means_init", "precisions_init"), start, strict=True))

    def iterate(n: int) -> Gaussians:
        model = GaussianMixture(
            len(weights), covariance_type=task.covariance, tol=0, max_iter=n, init_params="random_from_data", **options
        ).fit(x)
        return Gaussians(*(each.cpu().numpy() for each in (model.weights_, model.means_, model.covariances_)))

    return iterate


PEERS = {"PyTorch": pytorch, "scikit-learn": scikit_learn, "gmmx": gaussian_peers.gmmx}
