"""Replacing batch-norm statistics, layer by layer in one pass."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, nn

from napari_ttt.adaptation.method import Target
from napari_ttt.models.network import Network
from napari_ttt.progress import Step

# From a layer's name, the layer, and the mean and variance of its input: its new mean and variance.
Rule = Callable[[str, nn.BatchNorm2d, Tensor, Tensor], tuple[Tensor, Tensor]]


class _DeepEnough(Exception):
    pass


@torch.no_grad()
def restate_batch_norms(target: Target, pixels: Tensor, rule: Rule, depth: int | None = None) -> Network:
    """A copy of the network whose first `depth` batch norms each saw the layers before them corrected."""
    network = target.copy_network()
    norms = network.batch_norms()
    total = min(depth or len(norms), len(norms))
    done = 0

    def restate(name: str, norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        nonlocal done
        mean, variance = torch.batch_norm_update_stats(inputs[0].float(), None, None, 0.0)
        norm.running_mean, norm.running_var = rule(name, norm, mean, variance)
        done += 1
        target.progress(Step("Adapting", done, total))
        if done == total:
            raise _DeepEnough

    hooks = [norm.register_forward_pre_hook(partial(restate, name)) for name, norm in norms.items()]
    with suppress(_DeepEnough), target.runtime.repeatable():
        network.encode(pixels)
    for hook in hooks:
        hook.remove()
    return network
