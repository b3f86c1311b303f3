"""From an overview's pixels to what each one shows.

Tissue is whatever differs from the glass and is not ink. Splitting the histogram (Otsu) would drop pale tissue beside
dark tissue, and would cut an image with no glass in half.
"""

from enum import IntEnum

import numpy as np

from napari_ttt.slides.overview.blocks import WORKING_MPP, Blocks, luminance, measure_blocks
from napari_ttt.slides.overview.glass import Glass, find_glass
from napari_ttt.slides.overview.ink import find_marks
from napari_ttt.slides.overview.morphology import (
    closed,
    dilated,
    enlarged,
    eroded,
    local_mean,
    shrunk,
    small_enclosed_parts,
)

_MAX_HOLE_UM2 = 200.0**2  # small lumens are tissue
_FAT_CELL_UM = 160
_RIPPLE_UM = 48
_MIN_MEMBRANE_SHARE = 0.08
_PALE = 0.8  # of the glass's brightness
_DARKER_BY_ONE_IN = 12
_NOISE_SAMPLES = 20_000
# In grey levels:
_USUAL_GLASS = 243
_MIN_TINT = 6
_MIN_MEMBRANE = 3
UNSCANNED_BLACK = 12


class Kind(IntEnum):
    GLASS = 0
    TISSUE = 1
    MARK = 2  # ink or an edge, on glass
    INKED_TISSUE = 3
    LEFT_OUT = 4  # by the user


def segment_tissue(rgb: np.ndarray, mpp: float, is_damaged: np.ndarray | None = None) -> np.ndarray:
    """Each pixel's `Kind`. What is damaged counts as tissue, so that its patches are reported as missing."""
    # Texture is judged at one scale on every slide. Stain is judged in the finer pixels that a small slide has.
    reduction = max(1, round(WORKING_MPP / mpp))
    channels = _with_black_fill_as_white([rgb[..., channel].copy() for channel in range(3)], 4 * reduction)
    working = [shrunk(channel, reduction) for channel in channels]
    grey = luminance(working)
    blocks = measure_blocks(working, grey, mpp * reduction)
    block_px = reduction * blocks.side_px
    is_readable = np.ones(blocks.grain.shape, bool)
    if is_damaged is not None:
        is_readable = ~dilated(is_damaged[::block_px, ::block_px], 2)
    glass = find_glass(blocks, is_readable)
    marks = find_marks(blocks, glass, is_readable)

    is_stained = _find_stain(channels, glass, block_px)
    is_marked = enlarged(marks.is_marked, block_px, rgb.shape)
    coarse = np.s_[::reduction, ::reduction]
    is_fat = _find_fat(grey, is_stained[coarse], is_marked[coarse], glass, blocks)
    is_tissue = (is_stained | enlarged(is_fat, reduction, rgb.shape)) & ~is_marked
    is_tissue |= small_enclosed_parts(~is_tissue, _MAX_HOLE_UM2 / mpp**2) & ~is_marked

    kinds = is_tissue.view(np.uint8)
    np.copyto(kinds, np.uint8(Kind.MARK), where=is_marked & is_stained)
    np.copyto(kinds, np.uint8(Kind.INKED_TISSUE), where=enlarged(marks.is_over_tissue, block_px, rgb.shape))
    if is_damaged is not None:
        kinds[is_damaged] = Kind.TISSUE
    return kinds


def _with_black_fill_as_white(channels: list[np.ndarray], step: int) -> list[np.ndarray]:
    """Some scanners leave black what they did not scan."""
    brightest = np.maximum(np.maximum(channels[0], channels[1]), channels[2])
    is_fill = eroded(brightest[::step, ::step] <= 1, 2)
    if not is_fill.any():
        return channels
    is_black = (brightest <= UNSCANNED_BLACK) & enlarged(dilated(is_fill, 4), step, brightest.shape)
    is_black = dilated(is_black, 1)
    return [np.where(is_black, np.uint8(255), channel) for channel in channels]


def _find_stain(channels: list[np.ndarray], glass: Glass, block_px: int) -> np.ndarray:
    red, green, blue = (
        np.maximum(enlarged(bare, block_px, channel.shape), channel) - channel
        for channel, bare in zip(channels, glass.colour, strict=True)
    )
    darkening = np.maximum(np.maximum(red, green), blue)
    tint = darkening - np.minimum(np.minimum(red, green), blue)
    exposure = min(glass.typical.mean() / _USUAL_GLASS, 1)
    # Grey shading is common on glass, so a change of hue counts sooner than a change of brightness.
    is_tinted = tint >= max(round(_MIN_TINT * exposure), _noise_ceiling(tint, glass, block_px))
    return is_tinted | (darkening >= enlarged(glass.colour[1] // _DARKER_BY_ONE_IN, block_px, darkening.shape))


def _noise_ceiling(values: np.ndarray, glass: Glass, block_px: int) -> int:
    """What bare glass seldom reaches."""
    on_glass = values[::block_px, ::block_px][glass.is_clear]
    if len(on_glass) == 0:
        return 0
    sample = on_glass[:: 1 + len(on_glass) // _NOISE_SAMPLES]
    return int(2 * np.percentile(sample, 92)) + 1


def _find_fat(
    grey: np.ndarray, is_stained: np.ndarray, is_marked: np.ndarray, glass: Glass, blocks: Blocks
) -> np.ndarray:
    """A mesh of thin membranes with nothing between them. Very pale tissue looks the same."""
    depth = closed(grey, 1) - grey
    is_membrane = is_stained | (depth >= max(_MIN_MEMBRANE, _noise_ceiling(depth, glass, blocks.side_px)))
    # JPEG leaves ripples beside any dark line, and beside anything solid.
    is_membrane &= depth >= dilated(depth, 7) // 5
    ripple_px = round(_RIPPLE_UM / blocks.mpp)
    is_membrane &= ~dilated(eroded(is_stained, 2) | is_marked, ripple_px)
    # Dust is too sparse to be a mesh.
    share = local_mean(local_mean(shrunk(255 * is_membrane.view(np.uint8), blocks.side_px))) / 255
    is_pale = blocks.brightness >= np.float32(_PALE) * glass.colour[1]
    is_mesh = dilated(eroded((share >= _MIN_MEMBRANE_SHARE) & is_pale, 2), 4)
    is_membrane &= enlarged(is_mesh, blocks.side_px, grey.shape)
    radius = max(1, round(_FAT_CELL_UM / 2 / blocks.mpp))
    is_fat = dilated(eroded(closed(is_membrane, radius), 3), 2)
    # It reaches up to the solid tissue beside it.
    return closed(is_fat | is_stained, ripple_px // 2 + 1) & dilated(is_fat, ripple_px)
