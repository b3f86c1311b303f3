"""The input transforms that change a patch's colours."""

import numpy as np
import torch
from torch import Tensor, nn

from napari_ttt.models.sharing import fingerprint_of


class ColourTransform(nn.Module):
    """A model's first part. It takes (n, 3, height, width) RGB from 0 to 255, and gives the same as floats."""

    reach_px = 0  # how far from a pixel its result can be swayed

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of its weights."""
        return fingerprint_of(self)

    def recolour(self, image: np.ndarray) -> np.ndarray:
        """Transform one (height, width, 3) uint8 image."""
        return self(torch.tensor(image).permute(2, 0, 1)[None])[0].permute(1, 2, 0).round().byte().numpy()


class ColourMap(ColourTransform):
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
        # A channel to a row: arithmetic across three interleaved channels is several times slower.
        levels = (pixels.round() if pixels.is_floating_point() else pixels).transpose(0, 1)
        levels = levels.to(torch.int32, memory_format=torch.contiguous_format)
        with torch.autocast(pixels.device.type, enabled=False):
            rows = [table.index_select(0, row.flatten()) for table, row in zip(self.table, levels, strict=True)]
            logarithms = self.offset[:, None].addmm(self.matrix, to_logarithms(torch.stack(rows), self.mixture))
            colours = (256 * torch.linalg.inv_ex(self.mixture).inverse @ logarithms.exp_()).sub_(1).clamp_(0, 255)
        is_stain = (levels[0] | levels[1] | levels[2]).clamp_(max=1)  # pure black is a blacked-out border
        return colours.view(levels.shape).mul_(is_stain).transpose(0, 1)


def to_logarithms(colours: Tensor, mixture: Tensor) -> Tensor:
    """The logarithms of a mixture of (3, n) colours. With no mixing, this is minus the optical density."""
    return (mixture / 256 @ (colours + 1)).log_()


def mean_optical_densities(pixels: Tensor) -> np.ndarray:
    """Each patch's mean optical density in each channel, (n, 3)."""
    return torch.cat([-((batch + 1.0) / 256).log().mean((2, 3)) for batch in pixels.split(16)]).cpu().numpy()
