"""Hiding a patch's border, at a fixed scale and before normalisation."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from napari_ttt.errors import Error
from napari_ttt.models.config import ModelConfig
from napari_ttt.models.network import resize_input

Fill = Literal["black", "white", "mean", "blur"]
FILLS: tuple[str, ...] = get_args(Fill)
_MAX_STEPS = 32
_MAX_COARSE_STEP = 3
_BLUR_CELLS = 6  # the blurred patch keeps this much detail across


@dataclass(frozen=True)
class Borders:
    """Sizes are in the patch's own pixels, whatever the network resizes it to."""

    side_px: int
    input_px: int
    centre_px: int
    fill: str

    @classmethod
    def of(cls, config: ModelConfig, centre: int | None = None, fill: str = "black") -> "Borders":
        side = config.patch_size_pixels
        if centre is None:
            centre = config.labelled_pixels if config.labelled_pixels <= side - 2 else side // 3
        if not (isinstance(centre, int | np.integer) and 1 <= centre <= side - 2):
            raise Error(f"A centre of {centre} px leaves no context in a {side} px patch: choose 1 to {side - 2}.")
        if fill not in FILLS:
            raise Error(f"There is no fill {fill!r}: choose from {', '.join(FILLS)}.")
        return cls(side, config.input_pixels, int(centre + (side - centre) % 2), fill)  # borders are whole pixels

    @property
    def context_px(self) -> np.ndarray:
        """The tissue left on each side of the centre, from all of it down to 0.

        As in the paper, a resized input takes the steps that are whole in both: 3 px of 96 are 7 px of 224.
        """
        full = (self.side_px - self.centre_px) // 2
        step = Fraction(self.input_px, self.side_px).denominator
        if 1 < step <= _MAX_COARSE_STEP and full <= step * _MAX_STEPS:
            return np.r_[full:0:-step, 0]
        return np.unique(np.linspace(0, full, _MAX_STEPS + 1).round().astype(int))[::-1]

    def width_px(self, context_px: int) -> float:
        """Of the hidden border, in the network's input pixels."""
        return ((self.side_px - self.centre_px) // 2 - context_px) * self.input_px / self.side_px

    def hide(self, pixels: Tensor, width_px: int) -> Tensor:
        """What the network is shown."""
        if width_px == 0:
            return pixels
        images = resize_input(pixels, self.input_px)
        kept = slice(width_px, self.input_px - width_px)
        if self.fill == "blur":
            shown = resize_input(resize_input(images.float(), _BLUR_CELLS), self.input_px).round().to(images.dtype)
        elif self.fill == "mean":  # of what is kept, so that it tells nothing of what is hidden
            shown = torch.empty_like(images).copy_(images[..., kept, kept].float().mean((2, 3), True).round())
        else:
            shown = torch.full_like(images, 255 if self.fill == "white" else 0)
        shown[..., kept, kept] = images[..., kept, kept]
        return shown

    def filmstrip(self, patch: Tensor) -> np.ndarray:
        """(sizes, side, side, 3) uint8: one (3, side, side) patch as the network is shown it at each size."""
        frames = (self.hide(patch[None], round(self.width_px(size))) for size in self.context_px)
        stacked = torch.cat([resize_input(frame, self.input_px).float() for frame in frames])
        return stacked.round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
