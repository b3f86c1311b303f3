"""Test-time training with SimCLR as in the thesis, with the two remedies that its discussion proposes."""

from typing import ClassVar, Literal

import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor, nn

from napari_ttt.adaptation.descent import BatchSize, Steps, StepSize, descend, describe_descent, draw_pool
from napari_ttt.adaptation.method import Outcome, PooledMethod, Target
from napari_ttt.models.network import Network
from napari_ttt.tasks.simclr import simclr_loss, two_views


class TTTSimCLR(PooledMethod):
    """Trains the encoder on this tissue with the self-supervised SimCLR loss. The class head stays frozen."""

    name: ClassVar[str] = "ttt-simclr"
    steps: Steps = 1
    step_size: StepSize = 1e-3
    batch_size: BatchSize = 32
    trained: Literal["all", "norms", "first-blocks"] = Field(
        "all", description="the encoder and its SimCLR head, only the norm layers, or the stem and first stage"
    )
    anchor: float = Field(0, ge=0, description="adds anchor / 2 × the squared distance from the source weights")

    def run(self, target: Target) -> Outcome:
        target.require_simclr_head(self.name)
        network, pool = target.copy_network(), draw_pool(target, self.steps * self.batch_size)
        weights = [weight.requires_grad_() for weight in self._weights(network)]
        source = (
            nn.utils.parameters_to_vector(weight.contiguous() for weight in weights).detach() if self.anchor else None
        )

        def loss_of(batch: Tensor, random: Generator) -> Tensor:
            loss = simclr_loss(network, two_views(batch, random))
            if source is None:
                return loss
            current = nn.utils.parameters_to_vector(weight.contiguous() for weight in weights)
            return loss + self.anchor / 2 * (current - source).square().sum()

        losses = descend(target, pool, loss_of, torch.optim.SGD(weights, self.step_size), self.steps, self.batch_size)
        return Outcome(network, describe_descent(losses, pool, "SimCLR loss"), losses)

    def _weights(self, network: Network) -> list[nn.Parameter]:
        assert network.projection is not None
        if self.trained == "all":
            return [*network.encoder.parameters(), *network.projection.parameters()]
        if self.trained == "norms":
            kinds = (nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)
            return [
                weight for each in network.encoder.modules() if isinstance(each, kinds) for weight in each.parameters()
            ]
        names, weights = zip(*network.encoder.named_parameters(), strict=True)
        last = max(index for index, name in enumerate(names) if name.startswith(f"{network.layers[1]}."))
        return list(weights[: last + 1])
