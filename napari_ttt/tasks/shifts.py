"""Simulated domain shifts of (n, 3, side, side) uint8 RGB. Severity 0 changes nothing and 1 is plain to see."""

from collections.abc import Callable

import numpy as np
import simplejpeg
import torch
from numpy.random import Generator
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

SimulatedShift = Callable[[Tensor, float, Generator], Tensor]


def scanner_colour(pixels: Tensor, severity: float, random: Generator) -> Tensor:
    """Another gamma for each channel."""
    gamma = torch.tensor([1.5, 0.8, 1.2], device=pixels.device).view(3, 1, 1) ** severity
    return _bytes(255 * (pixels / 255) ** gamma)


def pale_stain(pixels: Tensor, severity: float, random: Generator) -> Tensor:
    """Half the optical density at severity 1."""
    return _bytes(255 * (pixels / 255) ** 0.5**severity)


def blur(pixels: Tensor, severity: float, random: Generator) -> Tensor:
    """A Gaussian whose σ is `severity` pixels."""
    side = 2 * int(np.ceil(3 * severity)) + 1
    return _bytes(gaussian_blur(pixels.float(), [side, side], [max(severity, 1e-3)] * 2))


def jpeg(pixels: Tensor, severity: float, random: Generator) -> Tensor:
    """Quality 20 at severity 1."""
    if severity == 0:
        return pixels
    quality = max(1, round(100 * 0.2**severity))
    images = np.ascontiguousarray(pixels.permute(0, 2, 3, 1).cpu())
    coded = [simplejpeg.decode_jpeg(simplejpeg.encode_jpeg(each, quality, colorsubsampling="420")) for each in images]
    return torch.from_numpy(np.stack(coded)).permute(0, 3, 1, 2).to(pixels.device)


def noise(pixels: Tensor, severity: float, random: Generator) -> Tensor:
    """The thesis's Gaussian noise, with a σ of 20 grey levels at severity 1."""
    grain = torch.from_numpy(random.standard_normal(pixels.shape, np.float32)).to(pixels.device)
    return _bytes(pixels + 20 * severity * grain)


def _bytes(images: Tensor) -> Tensor:
    return images.round().clamp(0, 255).to(torch.uint8)


SIMULATED_SHIFTS: dict[str, SimulatedShift] = {
    "scanner-colour": scanner_colour,
    "pale-stain": pale_stain,
    "blur": blur,
    "jpeg": jpeg,
    "noise": noise,
}


def simulate(pixels: Tensor, name: str, severity: float, seed: int = 0) -> Tensor:
    random = np.random.default_rng(seed)
    return torch.cat([SIMULATED_SHIFTS[name](batch, severity, random) for batch in pixels.split(64)])
