"""A network in reduced precision, rounded so that its errors cancel instead of adding up.

A rounded weight or bias errs the same way at every position, so pooling does not average it out.
"""

import copy

import torch
from torch import Tensor, nn

from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.network import Network


class _ExactBiasConvolution(nn.Module):
    """oneDNN adds an fp32 bias to a bf16 convolution at no cost, but nn.Conv2d will not pass it one."""

    def __init__(self, convolution: nn.Conv2d, bias: Tensor) -> None:
        super().__init__()
        self.weight, self._bias = convolution.weight, bias
        self._layout = (convolution.padding, convolution.stride, convolution.dilation, convolution.groups)

    def forward(self, images: Tensor) -> Tensor:
        return torch.mkldnn_convolution(images, self.weight, self._bias, *self._layout)  # type: ignore[arg-type]


@torch.no_grad()
def in_reduced_precision(network: Network, runtime: Runtime) -> Network:
    reduced = copy.deepcopy(network)
    reduced.encoder.to(runtime.dtype)
    if runtime.precision != "bf16":
        return reduced
    has_onednn = runtime.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    for name, exact in network.encoder.named_modules():
        if type(exact) is nn.Conv2d:
            rounded = reduced.encoder.get_submodule(name)
            assert isinstance(rounded, nn.Conv2d)
            rounded.weight.copy_(round_keeping_sums(exact.weight))
            if has_onednn and exact.bias is not None:
                reduced.encoder.set_submodule(name, _ExactBiasConvolution(rounded, exact.bias.detach()))
    return reduced


def round_keeping_sums(weight: Tensor) -> Tensor:
    """To bf16, carrying each rounding error on to the kernel's next position."""
    taps, carried = [], torch.zeros_like(weight[..., 0, 0])
    for tap in weight.flatten(2).unbind(2):
        carried += tap
        taps.append(carried.bfloat16())
        carried -= taps[-1]
    return torch.stack(taps, 2).view(weight.shape)
