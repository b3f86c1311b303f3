"""Merging batch norms into the convolutions before them."""

from contextlib import ExitStack
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from napari_ttt.inference.tuned_weights import made_once
from napari_ttt.models.network import Network
from napari_ttt.models.sharing import copy_sharing, in_role_of

_TOLERANCE = 1e-3


@torch.no_grad()
def fold_batch_norms(network: Network) -> Network:
    """A copy that computes the same function with fewer layers. It shares the tensors that are not folded."""
    folded = copy_sharing(network)
    if not network.batch_norms():
        return folded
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

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_hook(watch))
        expected = folded.last_features(probe)
    for convolution, norm in pairs:
        folded.encoder.set_submodule(names[convolution], _folded(convolution, norm))
        folded.encoder.set_submodule(names[norm], nn.Identity())
    # A convolution whose output also bypasses its batch norm cannot be folded.
    is_same = (folded.last_features(probe) - expected).norm() <= _TOLERANCE * expected.norm()
    return folded if is_same else copy_sharing(network)


def _folded(convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> nn.Conv2d:
    """One convolution that does the work of both, with its channels last so that no engine need copy it again."""
    sources = [convolution.weight, convolution.bias, norm.weight, norm.bias, norm.running_mean, norm.running_var]

    @cache
    def fused() -> nn.Module:
        return fuse_conv_bn_eval(convolution, norm)

    def weight() -> Tensor:
        values = fused().get_parameter("weight")
        return in_role_of(values, values.to(memory_format=torch.channels_last))

    result = copy_sharing(convolution)
    result.weight = made_once(("folded weight", norm.eps), sources, weight)
    result.bias = made_once(("folded bias", norm.eps), sources, lambda: fused().get_parameter("bias"))
    return result
