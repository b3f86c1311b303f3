"""Ink, and other things on a slide that darken it and are not tissue.

A stain sits in cells, so the denser it is, the more grain it has. Ink adds density and no grain. That tells dark
tissue from ink of any colour. The colour only decides how much more evidence is needed.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_ttt.slides.overview.blocks import Blocks
from napari_ttt.slides.overview.glass import Glass
from napari_ttt.slides.overview.morphology import closed, dilated, local_mean, opened, parts_with

_STRAY_LIGHT = np.float32(4)  # grey levels, which keep the density of black finite
_DENSITY_PER_GRAIN = 4.0  # about the most that real tissue has
_VISIBLE_DENSITY, _DARK_DENSITY = 0.04, 0.7
_PLAIN_GRAIN, _BARE_GRAIN = 0.03, 0.018  # for each unit of density
_LINE_GRAIN = 0.2  # as a share of the contrast
_TISSUE_GRAIN = 0.04
_MIN_BLOCKS = 10
_STEPS_A_DENSITY = 50  # in 8 bits, which are quicker to compare


class Marks(NamedTuple):
    """For each block."""

    is_marked: np.ndarray
    is_over_tissue: np.ndarray


class _Shade(NamedTuple):
    """Of each block with its eight neighbours. Densities are natural logarithms, against the glass."""

    density: np.ndarray  # (3, rows, columns)
    peak: np.ndarray  # the density of the darkest channel
    grain: np.ndarray  # as a share of the brightness
    film: np.ndarray  # (3, rows, columns): the density that the grain does not account for


def find_marks(blocks: Blocks, glass: Glass, is_readable: np.ndarray) -> Marks:
    own_density = np.log((glass.colour + _STRAY_LIGHT) / (blocks.colour + _STRAY_LIGHT))
    own_density *= is_readable
    density = np.stack([local_mean(channel) for channel in own_density])
    grain = blocks.grain / (blocks.brightness + _STRAY_LIGHT)
    shade = _Shade(density, density.max(0), grain, density - _DENSITY_PER_GRAIN * grain)
    is_ink = _with_rim(_find_ink(shade, glass), own_density.max(0), shade.peak)

    is_line = blocks.grain < _LINE_GRAIN * blocks.contrast
    is_plain = (shade.peak > _VISIBLE_DENSITY) & ~glass.is_bare & (is_line | (grain < _PLAIN_GRAIN * shade.peak))
    has_stain_hue = _has_stain_hue(shade)
    is_tissue = dilated(opened(~glass.is_bare & ~is_plain & ~is_ink, 2), 1)
    if not is_tissue.any():  # then a smooth patch of a stain's colour is a section that is out of focus
        is_smooth_stain = has_stain_hue & (shade.peak > _VISIBLE_DENSITY)
        is_tissue = dilated(is_smooth_stain & ~_strokes(is_smooth_stain), 1)
        is_ink &= ~is_tissue

    # Thin lines and faint films. One of a stain's colour may be colloid, mucus or a strand of tissue.
    is_suspect = ~has_stain_hue | (is_line & (shade.peak > _DARK_DENSITY)) | dilated(is_ink, 3)
    is_foreign = is_ink | (is_plain & is_suspect & ~is_tissue)
    is_foreign = parts_with(is_foreign, is_foreign, _MIN_BLOCKS)
    is_marked = is_ink | (dilated(closed(is_foreign, 2), 2) & ~is_tissue)
    shows_tissue = is_ink & closed(opened(grain > _TISSUE_GRAIN, 1) | is_tissue, 3)
    return Marks(is_marked, parts_with(shows_tissue, dilated(is_tissue, 2), 3))


def _find_ink(shade: _Shade, glass: Glass) -> np.ndarray:
    """Each colour has candidates, of which a connected part is ink where enough of it is certain."""
    is_near_glass = dilated(glass.is_bare, 6)
    is_on_glass = is_near_glass & (shade.peak > _DARK_DENSITY) & (shade.grain < _BARE_GRAIN * shade.peak)
    is_ink = _cool_ink(shade, is_on_glass) | _orange_ink(shade, is_on_glass)
    is_another_pen = is_on_glass & ~dilated(is_ink, 2)  # and not the rim of these
    is_ink |= _stain_coloured_ink(shade, is_another_pen, is_near_glass, is_ink)
    return closed(is_ink, 2)


def _cool_ink(shade: _Shade, is_on_glass: np.ndarray) -> np.ndarray:
    """Black, blue and green take out red, which only nuclei do in H&E."""
    red, green, _ = shade.density
    least = shade.density.min(0)
    is_candidate = (shade.film[0] > 0.55) & (red > 0.72 * shade.peak)
    is_blue_or_green = (shade.film[0] > 0.95) & (red > 0.95 * green)
    is_black = (shade.film.min(0) > 0.8) & (least > 0.72 * shade.peak)
    is_ink = parts_with(is_candidate, is_on_glass | is_blue_or_green | is_black, _MIN_BLOCKS)
    return is_ink | _under_pen(shade.film[0], red[is_on_glass & (is_blue_or_green | is_black)])


def _orange_ink(shade: _Shade, is_on_glass: np.ndarray) -> np.ndarray:
    """Orange and yellow take out blue. So does DAB, but with more of the red."""
    red, green, blue = shade.density
    is_candidate = (shade.film[2] > 0.7) & (green < 0.9 * blue) & (red < 0.4 * blue)
    is_purer_than_dab = (shade.film[2] > 1) & (green < 0.68 * blue) & (red < 0.26 * blue)
    is_ink = parts_with(is_candidate, is_on_glass | is_purer_than_dab, _MIN_BLOCKS)
    is_unlike_blood = blue > 0.85 * green
    return is_ink | _under_pen(shade.film[2] * is_unlike_blood, blue[is_ink & is_on_glass])


def _under_pen(film: np.ndarray, pen_on_glass: np.ndarray) -> np.ndarray:
    """Dark tissue changes a pen's hue, but not its density in the channel that it takes out."""
    if len(pen_on_glass) < _MIN_BLOCKS:
        return np.zeros(film.shape, bool)
    pen = np.median(pen_on_glass)
    return parts_with(film > 0.5 * pen, film > 0.8 * pen, _MIN_BLOCKS)


def _stain_coloured_ink(
    shade: _Shade, is_on_glass: np.ndarray, is_near_glass: np.ndarray, is_other_ink: np.ndarray
) -> np.ndarray:
    """Red, purple and brown could be blood, lymphocytes or DAB: that pen must show on the glass, or draw a stroke."""
    film = shade.film[1:].max(0)
    is_candidate = opened(film > 1.05, 1)
    is_apart = is_candidate & ~parts_with(is_candidate, is_other_ink, 1)  # another pen could cut a band from blood
    is_certain = is_on_glass | _strokes(is_apart)
    is_smooth = (film > 0.6) & (shade.grain < 2 * _PLAIN_GRAIN * shade.peak) & is_near_glass
    is_candidate |= is_smooth
    if np.count_nonzero(is_on_glass) >= _MIN_BLOCKS:
        pen = np.median(shade.density[:, is_on_glass], axis=1)
        absorbed = pen > _DARK_DENSITY
        share_of_pen = (shade.film[absorbed] / pen[absorbed, None, None]).min(0, initial=np.inf)
        is_certain |= (share_of_pen > 0.7) & (shade.film.max(0) > 1.2)
        is_candidate &= is_certain | (share_of_pen > 0.5)  # what is lighter than the pen is not under it
    return parts_with(is_candidate, is_certain, _MIN_BLOCKS)


def _strokes(mask: np.ndarray) -> np.ndarray:
    """Its long parts of an even width. The mean depth of a band is half of its greatest, and a blob's a third."""
    strokes = np.zeros_like(mask)
    if not mask.any():
        return strokes
    parts, _ = ndimage.label(mask)
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        part = parts[box] == number
        if max(part.shape) < 2 * _MIN_BLOCKS:
            continue
        depths = ndimage.distance_transform_edt(np.pad(part, 1))[1:-1, 1:-1][part] - 0.5
        half_width = np.percentile(depths, 98)
        if half_width >= 1.5 and len(depths) >= 12 * half_width**2 and depths.mean() >= 0.43 * half_width:
            strokes[box] |= part
    return strokes


def _with_rim(is_ink: np.ndarray, own_peak: np.ndarray, peak: np.ndarray) -> np.ndarray:
    """A block at the rim is measured with neighbours outside it, so it is judged by its own darkness."""
    darkest_ink = dilated((peak * is_ink * _STEPS_A_DENSITY).astype(np.uint8), 3)
    return is_ink | (dilated(is_ink, 2) & (own_peak * _STEPS_A_DENSITY > np.float32(0.75) * darkest_ink))


def _has_stain_hue(shade: _Shade) -> np.ndarray:
    """Pink, purple or brown."""
    red, green, blue = shade.density
    is_coloured = green - shade.density.min(0) > 0.15 * shade.peak
    return is_coloured & (green > 0.6 * blue) & (red < green + 0.02)
