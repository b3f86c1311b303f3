"""Entropy losses, and MEMO's step on a single patch."""

import copy

import numpy as np
import torch
from torch import Tensor

from napari_ttt.models.config import PatchStep
from napari_ttt.models.network import Network
from napari_ttt.tasks.augment import strong


def mean_entropy(logits: Tensor) -> Tensor:
    log_probabilities = logits.float().log_softmax(1)
    return -(log_probabilities.exp() * log_probabilities).sum(1).mean()


def marginal_entropy(logits: Tensor) -> Tensor:
    """The entropy of the mean prediction."""
    return mean_entropy(logits.float().log_softmax(1).logsumexp(0, keepdim=True))


def views_of(patch: Tensor, step: PatchStep) -> Tensor:
    """Every patch gets the same draws, so they do not depend on which patches came before."""
    random = np.random.default_rng(step.seed)
    return strong(patch.float().repeat(step.views, 1, 1, 1), random)


def stepped_for(patch: Tensor, network: Network, step: PatchStep, autocast: torch.autocast) -> Network:
    """A copy of the network after one SGD step, on all its weights, toward agreeing on this patch's views."""
    with torch.inference_mode(False), torch.enable_grad():
        network = copy.deepcopy(network).requires_grad_()
        views = views_of(patch.clone(), step)
        with autocast:
            loss = marginal_entropy(network(views))
        loss.backward()
        torch.optim.SGD(network.parameters(), step.step_size).step()
    return network
