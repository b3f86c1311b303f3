"""Merging batch norms into the convolutions before them."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from napari_ttt.models.network import Network


@torch.no_grad()
def fold_batch_norms(network: Network) -> Network:
    """A copy that computes the same function with fewer layers."""
    folded = copy.deepcopy(network).cpu()
    probe = 255 * torch.rand(1, 3, network.input_pixels, network.input_pixels, generator=torch.Generator())
    names = {module: name for name, module in folded.encoder.named_modules()}
    # Pairs are found by watching one pass. torch.fx would patch nn.Module for every thread while it traced.
    outputs: list[tuple[nn.Conv2d, Tensor]] = []
    pairs: list[tuple[nn.Conv2d, nn.BatchNorm2d]] = []

    def watch(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(module) is nn.Conv2d and names[module] not in network.layers:  # folding changes its output
            outputs[:] = [(module, output)]
        elif type(module) is nn.BatchNorm2d and module.track_running_stats and outputs and outputs[0][1] is inputs[0]:
            pairs.append((outputs[0][0], module))

    hooks = [module.register_forward_hook(watch) for module in names]
    expected = folded.last_features(probe)
    for hook in hooks:
        hook.remove()
    for convolution, norm in pairs:
        folded.encoder.set_submodule(names[convolution], fuse_conv_bn_eval(convolution, norm))
        folded.encoder.set_submodule(names[norm], nn.Identity())
    # A convolution whose output also bypasses its batch norm cannot be folded.
    is_same = (folded.last_features(probe) - expected).norm() <= 1e-3 * expected.norm()
    return folded if is_same else copy.deepcopy(network)
