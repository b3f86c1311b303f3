"""From the samples that a TIFF stores to RGB."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from napari_ttt.slides.readers.base import Unreadable, on_white, to_8_bits
from napari_ttt.slides.readers.tiff_image import Channel, StoredPage, TiffImage

Conversion = Callable[[np.ndarray], np.ndarray]
STORED_ORDER = (0, 1, 2)
_PRIMARY_NAMES = (r"^r$|\bred\b", r"^g$|\bgreen\b", r"^b$|\bblue\b")
_DYES = re.compile(r"dapi|hoechst|fitc|tritc|alexa|texas|opal|\b(af ?\d{3}|cy ?[2-7]|e?[gyr]fp|mcherry)\b", re.I)


def is_fluorescence(image: TiffImage) -> bool:
    return any(channel.is_fluorescence or _DYES.search(channel.name) for channel in image.channels)


def require_colour(image: TiffImage, pages: Sequence[StoredPage]) -> None:
    """Of one level. Colour is RGB, RGBA, three channels, a palette or CMYK."""
    page = pages[0].page
    if page.imagedepth > 1:
        raise Unreadable(f"has {page.imagedepth} focal planes in one TIFF page: export one plane of 8-bit RGB.")
    if is_fluorescence(image) and (page.dtype != np.uint8 or len(image.channels) != 3):
        names = ", ".join(channel.name for channel in image.channels[:5] if channel.name) or "by its metadata"
        raise Unreadable(f"is fluorescence ({names}), and the models take brightfield: choose an 8-bit RGB image.")
    if len({(each.page.shaped, each.page.dtype) for each in pages}) > 1:
        raise Unreadable("has channels of different sizes or types: export one plane of 8-bit RGB.")
    if not _is_colour(page, len(pages), len(image.channels)):
        shape = " × ".join(map(str, page.shape if len(pages) == 1 else (len(pages), *page.shape)))
        kind = getattr(page.photometric, "name", "unknown").lower()
        kind = "grey" if kind.startswith("minis") else kind
        raise Unreadable(f"is {shape} ({kind}, {page.dtype}): export one plane of 8-bit RGB.")


def _is_colour(page: tifffile.TiffPage, page_count: int, channel_count: int) -> bool:
    samples = page.samplesperpixel
    if page.photometric == PHOTOMETRIC.PALETTE and page_count == 1:
        return samples == 1 and page.dtype == np.uint8 and page.colormap is not None
    if page.dtype not in (np.uint8, np.uint16) or not isinstance(page.bitspersample, int):
        return False
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE):
        return samples * page_count == channel_count == 3
    if page_count > 1:
        return False
    is_jpeg = page.compression == tifffile.COMPRESSION.JPEG
    if page.photometric == PHOTOMETRIC.SEPARATED:
        return samples == 4 and not is_jpeg
    if page.photometric == PHOTOMETRIC.YCBCR:  # the JPEG decoder converts it
        return samples == 3 and is_jpeg and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
    return page.photometric == PHOTOMETRIC.RGB and samples in (3, 4)


def channel_order(image: TiffImage) -> tuple[int, ...]:
    """Which channels are red, green and blue: by their names, or else by the colours that they are shown in."""
    channels = image.channels
    if len(channels) != 3:
        return STORED_ORDER
    for primaries in ([_primary_named(each) for each in channels], [_primary_shown(each) for each in channels]):
        if set(primaries) == set(STORED_ORDER):
            return tuple(primaries.index(primary) for primary in STORED_ORDER)
    has_own_colours = len({channel.colour for channel in channels}) > 1
    if has_own_colours and image.page.photometric == PHOTOMETRIC.MINISBLACK and not is_fluorescence(image):
        raise Unreadable("has three channels whose colours are not red, green and blue: export it as 8-bit RGB.")
    return STORED_ORDER


def _primary_named(channel: Channel) -> int | None:
    name = channel.name.lower().replace("_", " ").strip()
    return next((primary for primary, pattern in enumerate(_PRIMARY_NAMES) if re.search(pattern, name)), None)


def _primary_shown(channel: Channel) -> int | None:
    lit = np.flatnonzero(np.greater(channel.colour or (), 127))
    return int(lit[0]) if len(lit) == 1 else None


def conversion(pages: Sequence[StoredPage], order: tuple[int, ...], white: int) -> Conversion:
    """For one level. `white` is the value of a sample at full brightness."""
    page = pages[0].page
    if page.photometric == PHOTOMETRIC.PALETTE and len(pages) == 1:
        assert page.colormap is not None
        # The format asks for 16 bits, and some writers give 8.
        palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
        return lambda samples: palette[samples[..., 0]]
    if page.photometric == PHOTOMETRIC.SEPARATED:
        flatten: Conversion = _from_cmyk
    elif tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        flatten = _premultiplied_on_white
    elif tifffile.EXTRASAMPLE.UNASSALPHA in page.extrasamples:
        flatten = on_white
    else:
        flatten = partial(_in_order, order=order)  # an unspecified fourth sample is not alpha
    if page.dtype == np.uint8 and white == 255:
        return flatten
    return lambda samples: flatten(to_8_bits(samples, white))


def _in_order(samples: np.ndarray, order: tuple[int, ...]) -> np.ndarray:
    return samples[..., :3] if order == STORED_ORDER else samples[..., list(order)]


def _from_cmyk(samples: np.ndarray) -> np.ndarray:
    light = 255 - samples.astype(np.uint16)
    return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)


def _premultiplied_on_white(samples: np.ndarray) -> np.ndarray:
    alpha = samples[..., 3:]
    return np.minimum(samples[..., :3], alpha) + (255 - alpha)
