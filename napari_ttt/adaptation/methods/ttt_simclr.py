"""Test-time training with SimCLR as the secondary task, as in the thesis."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field

from napari_ttt.adaptation.method import Method, Outcome, Target
from napari_ttt.errors import Error
from napari_ttt.progress import Step
from napari_ttt.tasks.simclr import simclr_loss, two_views

_MAX_POOL = 1024


class TTTSimCLR(Method):
    """Trains the encoder on the region with the self-supervised SimCLR loss. The class head stays frozen."""

    name: ClassVar[str] = "ttt-simclr"
    steps: int = Field(1, ge=1, le=10_000, description="gradient steps")
    step_size: float = Field(1e-3, gt=0, le=10, description="the learning rate of plain SGD")
    batch_size: int = Field(32, ge=2, le=_MAX_POOL, description="patches a step, each seen in two views")

    def run(self, target: Target) -> Outcome:
        network = target.copy_network()
        if network.projection is None:
            raise Error(f"{self.name} needs a SimCLR head and {target.model.name} has none: train with --task simclr.")
        pool = target.sample(min(_MAX_POOL, self.steps * self.batch_size))
        if len(pool) < 2:
            raise Error(f"{self.name} contrasts patches and the region has only one: choose a larger region.")
        random = np.random.default_rng(target.seed)
        trained = torch.nn.ModuleList([network.encoder, network.projection]).requires_grad_()
        optimiser = torch.optim.SGD(trained.parameters(), self.step_size)
        losses = []
        for step in range(self.steps + 1):  # the last round only measures where the steps ended
            views = two_views(pool[torch.from_numpy(random.permutation(len(pool))[: self.batch_size])], random)
            with torch.set_grad_enabled(step < self.steps), target.runtime.repeatable():
                with target.runtime.autocast():
                    loss = simclr_loss(network, views)
                if loss.requires_grad:
                    loss.backward()
                    optimiser.step()
                    optimiser.zero_grad()
            losses.append(loss.item())
            if not np.isfinite(losses[-1]):
                raise Error(f"The SimCLR loss diverged at step {step}: use a smaller step size.")
            target.progress(Step("Adapting", step, self.steps, losses[-1]))
        steps = "one step" if self.steps == 1 else f"{self.steps} steps"
        summary = f"Took {steps} on {len(pool)} patches; the SimCLR loss went from {losses[0]:.2f} to {losses[-1]:.2f}."
        return Outcome(network, summary, tuple(losses))
