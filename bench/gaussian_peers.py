"""Gaussian EM from a given start in each library, in float32, on a GPU where the library and the machine have one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.synthetic import Gaussians, Task

Iterate = Callable[[int], Gaussians]


def in_jaxem(task: Task) -> tuple[Any, Any, Any]:
    """The model, the rows and the start."""
    import jax

    import jaxem

    start = jaxem.MixtureParams(task.start.weights, jaxem.GaussianParams(*task.start[1:]))
    return jaxem.Mixture(jaxem.Gaussian(task.covariance), len(start.weights)), jax.device_put(task.x), start


def jaxem_(task: Task) -> Iterate:
    import jax

    import jaxem

    model, x, start = in_jaxem(task)

    def iterate(n: int) -> Gaussians:
        result = jaxem.fit(model, x, algorithm=jaxem.batch_em(), init=start, tol=0, max_passes=n)
        assert result.passes == n
        return Gaussians(*jax.device_get((result.params.weights, *result.params.components)))

    return iterate


def scikit_learn(task: Task) -> Iterate:
    from sklearn.mixture import GaussianMixture

    weights, means, covariances = task.start
    precisions = np.linalg.inv(covariances) if task.covariance == "full" else 1 / covariances
    start = {"weights_init": weights, "means_init": means, "precisions_init": precisions}

    def iterate(n: int) -> Gaussians:
        model = GaussianMixture(
            len(weights), covariance_type=task.covariance, tol=0, max_iter=n, init_params="random_from_data", **start
        ).fit(task.x)
        return Gaussians(model.weights_, model.means_, model.covariances_)

    return iterate


def gmmx(task: Task) -> Iterate:
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    weights, means, covariances = task.start
    start = GaussianMixtureModelJax.from_squeezed(means, covariances, weights, covariance_type=task.covariance)
    x = jax.device_put(task.x)

    def iterate(n: int) -> Gaussians:
        with jax.default_matmul_precision("highest"):
            result = EMFitter(max_iter=n, tol=0).fit(x, start)
        assert result.n_iter == n, "It stopped early, on a likelihood that is NaN."
        fitted = result.gmm
        return Gaussians(fitted.weights_numpy, fitted.means_numpy, fitted.covariances.values_numpy)

    return iterate


def pomegranate(task: Task) -> Iterate:
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    x = torch.from_numpy(task.x).to(torch_device())

    def iterate(n: int) -> Gaussians:
        weights, means, covariances = (torch.tensor(each) for each in task.start)
        parts = [Normal(*each, covariance_type=task.covariance) for each in zip(means, covariances, strict=True)]
        model = GeneralMixtureModel(parts, priors=weights, max_iter=n, tol=0).to(x.device)
        model.tol = -np.inf
        model.fit(x)
        fitted = model.priors, torch.stack([part.means for part in parts]), torch.stack([part.covs for part in parts])
        return Gaussians(*(each.detach().cpu().numpy() for each in fitted))

    return iterate


def torchgmm(task: Task) -> Iterate:
    """Its estimator takes no starting covariances, so this runs the training module that the estimator runs."""
    import logging

    import torch
    from pytorch_lightning import Trainer
    from torchgmm.base.data import DataLoader, collate_tensor, dataset_from_tensors
    from torchgmm.bayes.core import cholesky_precision
    from torchgmm.bayes.gmm import GaussianMixtureModel, GaussianMixtureModelConfig
    from torchgmm.bayes.gmm.lightning_module import GaussianMixtureLightningModule

    logging.disable(logging.WARNING)
    x = torch.from_numpy(task.x).to(torch_device())
    weights, means, covariances = (torch.tensor(each) for each in task.start)

    def iterate(n: int) -> Gaussians:
        model = GaussianMixtureModel(GaussianMixtureModelConfig(*means.shape, task.covariance))
        model.component_probs.copy_(weights)
        model.means.copy_(means)
        model.precisions_cholesky.copy_(cholesky_precision(covariances, task.covariance))
        module = GaussianMixtureLightningModule(model, convergence_tolerance=0, is_batch_training=False)
        module.configure_callbacks = list
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        loader = DataLoader(dataset_from_tensors(x), batch_size=len(x), collate_fn=collate_tensor)
        Trainer(max_epochs=n, devices=1, **quiet).fit(module, loader)
        return Gaussians(*(each.cpu().numpy() for each in (model.component_probs, model.means, model.covariances)))

    return iterate


def torch_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


PEERS = {"scikit-learn": scikit_learn, "gmmx": gmmx, "pomegranate": pomegranate, "TorchGMM": torchgmm}
