"""Test-time training as in the thesis, with the two remedies that its discussion proposes."""

from typing import Literal

import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor, nn

from napari_ttt.adaptation.descent import BatchSize, Steps, StepSize, descend, describe_descent, draw_pool
from napari_ttt.adaptation.method import Outcome, PooledMethod, Target
from napari_ttt.models.network import Network
from napari_ttt.tasks.secondary import secondary_loss

_NORM_LAYERS = (nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)


class SelfSupervised(PooledMethod):
    steps: Steps = 1
    step_size: StepSize = 1e-3
    batch_size: BatchSize = 32
    trained: Literal["all", "norms", "first-blocks"] = Field(
        "all", description="the encoder and its self-supervised head, only the norm layers, or the stem and first stage"
    )
    anchor: float = Field(0, ge=0, description="adds anchor / 2 × the squared distance from the source weights")

    def train(self, target: Target, loss_name: str) -> Outcome:
        network = target.copy_network()
        pool = draw_pool(target, self.steps * self.batch_size)
        weights = [weight.requires_grad_() for weight in self._weights(network)]
        source = _as_vector(weights).detach() if self.anchor else None

        def loss_of(batch: Tensor, random: Generator) -> Tensor:
            loss = secondary_loss(network, batch, random)
            if source is None:
                return loss
            return loss + self.anchor / 2 * (_as_vector(weights) - source).square().sum()

        losses = descend(target, pool, loss_of, torch.optim.SGD(weights, self.step_size), self.steps, self.batch_size)
        return Outcome(network, describe_descent(losses, pool, loss_name), losses)

    def _weights(self, network: Network) -> list[nn.Parameter]:
        assert network.secondary_head is not None
        if self.trained == "all":
            return [*network.encoder.parameters(), *network.secondary_head.parameters()]
        if self.trained == "norms":
            norms = (each for each in network.encoder.modules() if isinstance(each, _NORM_LAYERS))
            return [weight for norm in norms for weight in norm.parameters()]
        modules = list(network.encoder.modules())
        stage = network.encoder.get_submodule(network.layers[:2][-1])
        end = modules.index(list(stage.modules())[-1]) + 1
        return list(dict.fromkeys(weight for each in modules[:end] for weight in each.parameters(recurse=False)))


def _as_vector(weights: list[Tensor]) -> Tensor:
    return nn.utils.parameters_to_vector(weight.contiguous() for weight in weights)
