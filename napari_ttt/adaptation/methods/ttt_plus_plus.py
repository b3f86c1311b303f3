"""TTT++ (Liu et al. 2021)."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor

from napari_ttt.adaptation.descent import BatchSize, Steps, StepSize, descend, describe_descent, draw_pool
from napari_ttt.adaptation.method import Outcome, PooledMethod, Target
from napari_ttt.adaptation.statistics import take_statistics
from napari_ttt.tasks.secondary import simclr_loss, two_views
from napari_ttt.tasks.tensors import to_device_of

_ENCODER_WEIGHT = 0.05
_HEAD_WEIGHT = 0.2
_MEAN_WEIGHT = 0.5
_FLOOR_BATCHES = 16


class TTTPlusPlus(PooledMethod):
    """SimCLR steps that also align the features' mean and covariance. Assumes the training data's class mix."""

    name: ClassVar[str] = "ttt++"
    steps: Steps = 10
    step_size: StepSize = 1e-3
    batch_size: BatchSize = 64
    queue: int = Field(1536, ge=2, le=100_000, description="most recent features that are aligned together")

    def run(self, target: Target) -> Outcome:
        target.require_head(self.name, "simclr")
        profile = target.model.require_profile(self.name)
        target.require_unfitted_statistics(self.name)
        # Dividing by the noise floor magnifies bf16's rounding past parity.
        target = replace(target, runtime=replace(target.runtime, precision="fp32"))
        network = target.copy_network()
        pool = draw_pool(target, self.steps * self.batch_size)
        head = network.projection
        assert head is not None
        source = to_device_of(pool, profile.features[network.layers[-1]])
        size = min(self.batch_size, len(pool))
        random = np.random.default_rng(target.seed)
        align_encoder = Alignment(source, size, random)
        align_head = Alignment(head(source), size, random)
        queue = source[:0]

        def loss_of(batch: Tensor, random: Generator) -> Tensor:
            nonlocal queue
            features = torch.cat([network.train().encode(batch), queue])[: min(self.queue, len(pool))]
            queue = features.detach()
            contrast = simclr_loss(network.eval(), two_views(batch, random))
            with torch.autocast(pool.device.type, enabled=False):
                return contrast + _ENCODER_WEIGHT * align_encoder(features) + _HEAD_WEIGHT * align_head(head(features))

        take_statistics(target, network, pool)
        optimiser = torch.optim.SGD(network.encoder.requires_grad_().parameters(), self.step_size, momentum=0.9)
        losses = descend(target, pool, loss_of, optimiser, self.steps, self.batch_size)
        take_statistics(target, network, pool)
        return Outcome(network, describe_descent(losses, pool, "loss"), losses)


class Alignment:
    """Distance from the source's mean and covariance, each in units of what a source batch shows by chance."""

    def __init__(self, source: Tensor, batch_size: int, random: Generator) -> None:
        self._mean = source.mean(0)
        self._covariance = source.T.cov()
        batches = source[torch.from_numpy(random.integers(len(source), size=(_FLOOR_BATCHES, batch_size)))]
        self._floors = torch.stack([self.gaps(batch) for batch in batches]).mean(0)

    def gaps(self, features: Tensor) -> Tensor:
        mean_gap = (features.mean(0) - self._mean).square().mean()
        return torch.stack([mean_gap, (features.T.cov() - self._covariance).square().mean() / 4])

    def __call__(self, features: Tensor) -> Tensor:
        mean_gap, covariance_gap = self.gaps(features) / self._floors
        return _MEAN_WEIGHT * mean_gap + covariance_gap
