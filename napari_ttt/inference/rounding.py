"""A network in reduced precision, rounded so that its errors cancel instead of adding up.

A rounded weight or bias errs the same way at every position, so pooling does not average it out.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from napari_ttt.inference.runtime import PRECISIONS
from napari_ttt.inference.tuned_weights import made_once
from napari_ttt.models.network import Network
from napari_ttt.models.sharing import copy_sharing, in_role_of
from napari_ttt.sample_data import DEFAULT_SAMPLE, SAMPLE_SLIDES
from napari_ttt.slides.opening import open_slide

# Between the two best classes. A probability moves by a quarter of it at most, and parity allows 0.01.
_MAX_LOGIT_ERROR = 0.04


def in_precision(network: Network, precision: str) -> Network:
    """A copy whose encoder is in this precision. It shares every tensor that needs no rounding."""
    dtype = PRECISIONS[precision]
    encoder = network.encoder
    to_round = {id(each) for each in (*encoder.parameters(), *encoder.buffers()) if each.is_floating_point()}
    kernels = {id(module.weight) for module in encoder.modules() if type(module) is nn.Conv2d}

    def convert(tensor: Tensor) -> Tensor:
        if id(tensor) not in to_round or tensor.dtype == dtype:
            return tensor
        keeps_sums = precision == "bf16" and id(tensor) in kernels
        return made_once((dtype, keeps_sums), [tensor], partial(_rounded, tensor, dtype, keeps_sums))

    return copy_sharing(network, convert)


def _rounded(tensor: Tensor, dtype: torch.dtype, keeps_sums: bool) -> Tensor:
    rounded = tensor.to(dtype)
    if keeps_sums:
        rounded.copy_(round_keeping_sums(tensor))
    return in_role_of(tensor, rounded)


@torch.inference_mode()
def rounds_safely(reduced: Network, exact: Network, device: torch.device) -> bool:
    """Some networks magnify rounding past parity. A sample slide tells, so the answer depends on the model alone."""
    side = exact.input_pixels
    slide = open_slide(SAMPLE_SLIDES[DEFAULT_SAMPLE])
    corners = np.linspace(0, max(0, slide.width - side), 4 if side <= 128 else 3).astype(int).tolist()
    crops = np.stack([slide.read(x, y, side, side) for x in corners for y in corners])
    pixels = torch.from_numpy(crops).to(device).permute(0, 3, 1, 2)
    logits = exact(pixels)
    errors = (reduced(pixels) - logits).gather(1, logits.topk(2).indices)
    return bool(errors.diff().abs().mean() <= _MAX_LOGIT_ERROR)


def round_keeping_sums(weight: Tensor) -> Tensor:
    """Round to bf16, carrying each rounding error on to the kernel's next position."""
    taps = []
    carried = torch.zeros_like(weight[..., 0, 0])
    for tap in weight.flatten(2).unbind(2):
        carried += tap
        taps.append(carried.bfloat16())
        carried -= taps[-1]
    return torch.stack(taps, 2).view(weight.shape)
