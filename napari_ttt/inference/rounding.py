"""A network in reduced precision, rounded so that its errors cancel instead of adding up.

A rounded weight or bias errs the same way at every position, so pooling does not average it out.
"""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from napari_ttt.inference.runtime import PRECISIONS
from napari_ttt.models.network import Network
from napari_ttt.sample_data import DEFAULT_SAMPLE, SAMPLE_SLIDES
from napari_ttt.slides.opening import open_slide

# Between the two best classes. A probability moves by a quarter of it at most, and parity allows 0.01.
_MAX_LOGIT_ERROR = 0.04


@torch.no_grad()
def in_precision(network: Network, precision: str) -> Network:
    """A copy. In fp32 it shares its weights with the original."""
    shared = {id(weight): weight for weight in network.parameters()} if precision == "fp32" else {}
    reduced = copy.deepcopy(network, shared)
    reduced.encoder.to(PRECISIONS[precision])
    if precision == "bf16":
        for name, exact in network.encoder.named_modules():
            if type(exact) is nn.Conv2d:
                reduced.encoder.get_parameter(f"{name}.weight").copy_(round_keeping_sums(exact.weight))
    return reduced


@torch.inference_mode()
def rounds_safely(reduced: Network, exact: Network, device: torch.device) -> bool:
    """Tried on a sample slide, so that it depends on the model alone. Some networks magnify rounding past parity."""
    side, slide = exact.input_pixels, open_slide(SAMPLE_SLIDES[DEFAULT_SAMPLE])
    corners = np.linspace(0, max(0, slide.width - side), 4 if side <= 128 else 3).astype(int).tolist()
    crops = np.stack([slide.read(x, y, side, side) for x in corners for y in corners])
    pixels = torch.from_numpy(crops).to(device).permute(0, 3, 1, 2)
    logits = exact(pixels)
    errors = (reduced(pixels) - logits).gather(1, logits.topk(2).indices)
    return bool(errors.diff().abs().mean() <= _MAX_LOGIT_ERROR)


def round_keeping_sums(weight: Tensor) -> Tensor:
    """To bf16, carrying each rounding error on to the kernel's next position."""
    taps, carried = [], torch.zeros_like(weight[..., 0, 0])
    for tap in weight.flatten(2).unbind(2):
        carried += tap
        taps.append(carried.bfloat16())
        carried -= taps[-1]
    return torch.stack(taps, 2).view(weight.shape)
