"""The colour of the bare glass, which may be dim, tinted, and different from one part of a slide to another."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_ttt.slides.overview.blocks import Blocks
from napari_ttt.slides.overview.morphology import enlarged, eroded, local_mean, opened, small_enclosed_parts

# In grey levels:
_MAX_CONTRAST, _MAX_ROUGHNESS = 2.2, 2.6
_MIN_BRIGHTNESS = 100
_MAX_PINKNESS = 14  # glass may be yellow or blue, but what is smooth and pink is stained
_SAME_SHADE = 6
# As shares:
_MAX_SATURATION = 0.22
_MIN_AREA = 0.02
_DARKEST_SHADE = 0.6
_WIDE_UM2 = 1000.0**2  # no tissue is smooth over so much
_REACH_BLOCKS = 3
_LIGHTING_BLOCKS = 6
_SAMPLE_BLOCKS = 20_000


class Glass(NamedTuple):
    is_clear: np.ndarray  # for each block. The inside of a fat cell is clear too
    is_bare: np.ndarray  # where the clear blocks are wide
    typical: np.ndarray  # (3,). White, where the image has no glass
    colour: np.ndarray  # (3, rows, columns): what each block would be with nothing on it


def find_glass(blocks: Blocks, is_readable: np.ndarray) -> Glass:
    red, green, blue = colour = blocks.colour.astype(np.int16)
    brightest, darkest = colour.max(0), colour.min(0)
    is_white = darkest == 255
    is_smooth = is_readable & (blocks.roughness <= _MAX_ROUGHNESS) & (brightest >= _MIN_BRIGHTNESS)
    is_smooth &= brightest - darkest <= np.float32(_MAX_SATURATION) * brightest
    is_smooth &= np.minimum(red, blue) - green <= _MAX_PINKNESS
    typical = _typical_colour(colour, is_smooth, is_white)
    is_smooth &= green >= int(_DARKEST_SHADE * typical[1])

    # Smooth pale tissue is darker than the typical glass, and so is some glass. Only the tissue is enclosed.
    is_wide = opened(is_smooth & (blocks.contrast <= _MAX_CONTRAST), 1)
    is_open = is_wide & ~small_enclosed_parts(is_wide, _WIDE_UM2 / blocks.side_um**2)
    lighting = _lighting(blocks.colour, is_open & ~is_white, typical)
    is_as_lit = np.minimum(lighting, typical[:, None, None]) - colour <= _SAME_SHADE
    is_clear = is_open | (is_smooth & is_as_lit.all(0))
    is_bare = is_clear & is_wide
    return Glass(is_clear, is_bare, typical, _colour_everywhere(blocks.colour, is_bare, lighting))


def _typical_colour(colour: np.ndarray, is_smooth: np.ndarray, is_white: np.ndarray) -> np.ndarray:
    """Pure white is unscanned, and says nothing of the glass that was scanned."""
    places = np.flatnonzero(is_smooth & ~is_white)
    if len(places) <= _MIN_AREA * np.count_nonzero(~is_white):
        return np.full(3, 255, np.int16)
    sample = colour.reshape(3, -1)[:, places[:: 1 + len(places) // _SAMPLE_BLOCKS]]
    is_brighter = sample[1] >= np.percentile(sample[1], 75) - _SAME_SHADE
    return np.median(sample[:, is_brighter], axis=1).round().astype(np.int16)


def _lighting(colour: np.ndarray, is_open: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """The colour of the open glass, carried smoothly over whatever lies on it."""
    step = _LIGHTING_BLOCKS
    rows, columns = (np.arange(step // 2, length + step // 2, step).clip(max=length - 1) for length in is_open.shape)
    is_known = eroded(is_open, step // 2)[np.ix_(rows, columns)]
    if not is_known.any():
        return np.broadcast_to(typical.astype(np.uint8)[:, None, None], colour.shape)
    down, across = ndimage.distance_transform_edt(~is_known, return_distances=False, return_indices=True)
    nearest = colour[:, rows[down], columns[across]]
    smooth = (local_mean(channel).round().astype(np.uint8) for channel in nearest)
    return np.stack([enlarged(channel, step, is_open.shape) for channel in smooth])


def _colour_everywhere(colour: np.ndarray, is_bare: np.ndarray, lighting: np.ndarray) -> np.ndarray:
    """Near bare glass it is the darkest of that, so that the step to a brighter shade does not look like a stain."""
    white_where_covered = 255 * (~is_bare).view(np.uint8)
    nearby = np.stack([eroded(channel | white_where_covered, _REACH_BLOCKS) for channel in colour])
    everywhere = np.minimum(nearby, lighting)
    np.copyto(everywhere, colour, where=is_bare)
    return everywhere
