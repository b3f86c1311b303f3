"""The input transforms that change a patch's colours."""

import numpy as np
import torch
from torch import Tensor, nn


class Recolouring(nn.Module):
    """From (n, 3, height, width) between 0 and 255 to the same, as floats."""

    reach_px = 0  # how far from a pixel its result can be swayed

    def recolour(self, image: np.ndarray) -> np.ndarray:
        """The same for one (height, width, 3) uint8 image."""
        return self(torch.tensor(image).permute(2, 0, 1)[None])[0].permute(1, 2, 0).round().byte().numpy()


class ColourMap(Recolouring):
    """A table for each channel, then an affine map of the logarithms of a mixture of the channels.

    Histogram matching fills in the table. Reinhard's map is affine in log LMS, and Macenko's in optical density.
    """

    table: Tensor
    mixture: Tensor
    matrix: Tensor
    offset: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("table", torch.arange(256.0).repeat(3, 1))
        self.register_buffer("mixture", torch.eye(3))
        self.register_buffer("matrix", torch.eye(3))
        self.register_buffer("offset", torch.zeros(3))

    def forward(self, pixels: Tensor) -> Tensor:
        levels = (pixels.round() if pixels.is_floating_point() else pixels).permute(0, 2, 3, 1).long()
        with torch.autocast(pixels.device.type, enabled=False):
            colours = self.table.take(levels + 256 * torch.arange(3, device=pixels.device))
            logarithms = to_logarithms(colours, self.mixture) @ self.matrix.T + self.offset
            colours = (256 * logarithms.exp() @ torch.linalg.inv_ex(self.mixture).inverse.T - 1).clamp(0, 255)
        # Pure black is a blacked-out border, not stain.
        return (colours * levels.any(3, keepdim=True)).permute(0, 3, 1, 2)


def to_logarithms(colours: Tensor, mixture: Tensor) -> Tensor:
    """Of (..., 3) colours. With no mixing, this is minus the optical density."""
    return ((colours + 1) / 256 @ mixture.T).log()


def mean_densities(pixels: Tensor) -> np.ndarray:
    """(n, 3): each patch's mean optical density in each channel."""
    return torch.cat([-((batch + 1.0) / 256).log().mean((2, 3)) for batch in pixels.split(16)]).cpu().numpy()
