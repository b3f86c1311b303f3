"""Trying torch's private operators before they are relied on, since any release may rename or change them."""

import logging
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn


def works(subject: str, trial: Callable[[], Iterable[tuple[Tensor, Tensor]]], tolerance: float) -> bool:
    """`trial` gives pairs of results, the private operator's and the public one's. `tolerance` is relative."""
    try:
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):
            for found, expected in trial():
                limit = tolerance * expected.abs().max()
                if found.shape != expected.shape or not (found - expected).abs().max() <= limit:
                    raise ValueError("it gives a wrong answer")
    except Exception as error:  # a changed operator can fail in any way
        message = "Running more slowly without %s, which this version of torch has changed (%s)."
        logging.getLogger("napari_ttt").warning(message, subject, str(error).partition("\n")[0])
        return False
    return True


def trial_values(*shape: int) -> Tensor:
    """From −1 to 1. The caller's random stream does not move."""
    random = torch.Generator().manual_seed(sum(shape))
    return 2 * torch.rand(shape, generator=random, dtype=torch.float32, device="cpu") - 1


def trial_convolution(channels: int) -> nn.Conv2d:
    """Its stride, padding and dilation all differ, so that arguments in another order give another answer."""
    convolution = nn.Conv2d(channels, channels, 3, stride=(2, 1), padding=(1, 2), dilation=(1, 3), device="meta")
    convolution.weight = nn.Parameter(trial_values(channels, channels, 3, 3) / channels, requires_grad=False)
    convolution.bias = nn.Parameter(trial_values(channels), requires_grad=False)
    return convolution
