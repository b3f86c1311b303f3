"""Image files that are decoded whole: PNG and JPEG slides, patches, and images with masks."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

from napari_ttt.errors import Error
from napari_ttt.slides.readers.array import ArrayReader
from napari_ttt.slides.readers.base import DECODING_ERRORS, Unreadable, require_16_bit_white, to_8_bits
from napari_ttt.slides.readers.orientation import UPRIGHT, Orientation, orientation_tagged

MAX_PICTURE_PIXELS = 170_000_000
_TOO_LARGE = f"has over {MAX_PICTURE_PIXELS:,} pixels: save it as a tiled TIFF, and give it as a slide."


def read_picture(path: Path) -> ArrayReader:
    """As a slide. Its dpi is for printing, and says nothing of the tissue."""
    with (
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        _opened(path, ["PNG", "JPEG"]) as image,
    ):
        if Image.getmodebase(image.mode) == "L":
            raise Unreadable("has no colour: choose an RGB image.")
        reader = ArrayReader([rgb_pixels(image)])
        reader.name = f"Pillow ({image.format})"
        reader.icc_profile = image.info.get("icc_profile")
    return reader


@contextmanager
def opened_image(path: str | Path) -> Iterator[Image.Image]:
    """One image of a data set. Whatever fails in the block is explained under its path."""
    try:
        with _opened(path) as image:
            yield image
    except Unreadable as error:
        raise Error(f"{path} {error}") from error
    except DECODING_ERRORS as error:
        raise Error(f"{path} is missing, damaged or not an image: replace or remove it.") from error


def rgb_pixels(image: Image.Image) -> np.ndarray:
    """8-bit RGB, upright, and white where it is transparent."""
    require_one_plane(image)
    pixels = _stored_rgb(image)
    return orientation_of(image).turn(pixels)


def _stored_rgb(image: Image.Image) -> np.ndarray:
    if image.mode in ("I", "F"):
        raise Unreadable("has 32-bit or signed samples, so white is unknown: export it as 8-bit RGB.")
    if image.mode.startswith("I;16"):  # Pillow would clip these to 255
        grey = np.asarray(image)
        require_16_bit_white(int(grey.max()))
        return to_8_bits(grey, 2**16 - 1)[..., None].repeat(3, axis=2)
    if has_deep_samples(image):  # Pillow keeps each sample's high byte
        if isinstance(image, TiffImageFile) and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2:
            raise Unreadable("has 16-bit samples in separate planes: export it as 8-bit RGB.")  # and garbles these
        require_16_bit_white(int(np.asarray(image)[..., :3].max()) << 8)
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.new("RGB", rgba.size, "white")
        image.paste(rgba, mask=rgba)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def orientation_of(image: Image.Image) -> Orientation:
    if image.format != "TIFF":  # which Pillow turns by itself
        with suppress(*DECODING_ERRORS):  # a damaged EXIF block harms no pixel
            return orientation_tagged(image.getexif().get(ExifTags.Base.Orientation))
    return UPRIGHT


def has_deep_samples(image: Image.Image) -> bool:
    """Of more than 8 bits. Ask before the image is decoded."""
    if isinstance(image, TiffImageFile):
        return np.max(image.tag_v2.get(ExifTags.Base.BitsPerSample, 1)) > 8
    return isinstance(image, PngImageFile) and any(";16" in str(raw_mode) for *_, raw_mode in image.tile)


def require_one_plane(image: Image.Image) -> None:
    """Smaller pages are previews or pyramid levels, and so is a photograph's second frame."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return
    size = image.size
    image.seek(1)
    if image.size == size:
        raise Unreadable("holds several planes or frames: save one RGB image a file.")
    image.seek(0)


@contextmanager
def _opened(path: str | Path, formats: list[str] | None = None) -> Iterator[Image.Image]:
    # Given a name and not a file, Pillow maps it into memory, where truncating it would kill the process.
    with open(path, "rb") as file:  # noqa: PTH123  (a Path costs as much as the opening, for each patch)
        try:
            image = Image.open(file, formats=formats)
        except Image.DecompressionBombError as error:
            raise Unreadable(_TOO_LARGE) from error
        with image:
            if image.width * image.height > MAX_PICTURE_PIXELS:
                raise Unreadable(_TOO_LARGE)
            yield image
