"""Tent (Wang et al. 2021)."""

from typing import ClassVar

import torch

from napari_ttt.adaptation.descent import BatchSize, Steps, StepSize, descend, describe_descent, draw_pool
from napari_ttt.adaptation.method import Outcome, PooledMethod, Target
from napari_ttt.adaptation.statistics import take_statistics
from napari_ttt.tasks.entropy import mean_entropy


class Tent(PooledMethod):
    """AdaBN, then steps on the batch norms toward confident predictions. Harmful where tissue is mostly one class."""

    name: ClassVar[str] = "tent"
    steps: Steps = 1
    step_size: StepSize = 1e-3
    batch_size: BatchSize = 64

    def run(self, target: Target) -> Outcome:
        target.require_batch_norm(self.name)
        target.require_unfitted_statistics(self.name)
        network = target.copy_network()
        pool = draw_pool(target, self.steps * self.batch_size)
        norms = torch.nn.ModuleList(network.batch_norms().values()).train().requires_grad_()
        optimiser = torch.optim.Adam(norms.parameters(), self.step_size)
        losses = descend(
            target,
            pool,
            lambda batch, _: mean_entropy(network.labelled_logits(batch)),
            optimiser,
            self.steps,
            self.batch_size,
        )
        # Fixed statistics, so that a patch's class does not depend on which others share its batch.
        take_statistics(target, network.eval(), pool)
        return Outcome(network, describe_descent(losses, pool, "entropy"), losses)
