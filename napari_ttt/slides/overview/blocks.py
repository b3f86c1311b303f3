"""The colour and texture of an overview, in blocks of about 32 µm."""

from dataclasses import dataclass

import numpy as np

from napari_ttt.slides.overview.morphology import local_mean, shrunk, square_sums

WORKING_MPP = 8.0
_BLOCK_UM = 32
_ROWS_AT_ONCE = 48  # these stay in the processor's cache


@dataclass(frozen=True)
class Blocks:
    """Texture is the change in grey level from one pixel to the next, over a block and its eight neighbours."""

    mpp: float
    side_px: int
    colour: np.ndarray  # (3, rows, columns)
    brightness: np.ndarray  # over the same nine blocks
    roughness: np.ndarray  # the texture of the block alone
    contrast: np.ndarray  # the texture in its strongest direction
    grain: np.ndarray  # and in its weakest. Tissue has it, and a line, an edge or a pen's streak does not

    @property
    def side_um(self) -> float:
        return self.side_px * self.mpp


def luminance(channels: list[np.ndarray]) -> np.ndarray:
    """As JPEG weighs the channels, since it keeps this in finer detail than the colours."""
    red, green, blue = channels
    weighted = red * np.uint16(77)
    weighted += green * np.uint16(150)
    weighted += blue * np.uint16(29)
    weighted >>= 8
    return weighted.astype(np.uint8)


def measure_blocks(channels: list[np.ndarray], grey: np.ndarray, mpp: float) -> Blocks:
    """`channels` are red, green and blue at `WORKING_MPP` or coarser, and `grey` is their luminance."""
    side_px = int(np.clip(round(_BLOCK_UM / mpp), 2, 4))
    tensor = _structure_tensor(grey, side_px)
    falling, rising, both = (local_mean(each) for each in tensor)
    middle = (falling + rising) / 2
    half_gap = np.sqrt((falling - middle) ** 2 + both**2)
    # Larger pixels average out more of the tissue's texture.
    scale = np.float32(np.clip(mpp / WORKING_MPP, 1, 4) / (2 * side_px**2))
    return Blocks(
        mpp=mpp,
        side_px=side_px,
        colour=np.stack([shrunk(channel, side_px) for channel in channels]),
        brightness=local_mean(shrunk(grey, side_px)),
        roughness=np.sqrt(scale * (tensor[0] + tensor[1])),
        contrast=np.sqrt(scale * (middle + half_gap)),
        grain=np.sqrt(scale * np.abs(middle - half_gap)),
    )


def _structure_tensor(grey: np.ndarray, side_px: int) -> np.ndarray:
    """(3, rows, columns): the squares of the two diagonal gradients and their product, summed in each block."""
    padded = np.pad(grey, [(0, -length % side_px + 1) for length in grey.shape], mode="edge")
    bands = []
    for top in range(0, len(padded) - 1, _ROWS_AT_ONCE):
        band = padded[top : top + _ROWS_AT_ONCE + 1].astype(np.float32)
        falling = band[1:, 1:] - band[:-1, :-1]
        rising = band[:-1, 1:] - band[1:, :-1]
        products = (falling * falling, rising * rising, falling * rising)
        bands.append([square_sums(each, side_px, np.float32) for each in products])
    return np.concatenate(bands, axis=1)
