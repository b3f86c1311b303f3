"""Slides and samples as napari layers."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import napari
import openslide
import tifffile
from PIL import Image

from napari_ttt.sample_data import SAMPLE_SLIDES
from napari_ttt.slides.opening import PICTURE_SUFFIXES, TIFF_SUFFIXES, open_slide, slide_files_in
from napari_ttt.slides.readers.base import DECODING_ERRORS
from napari_ttt.slides.readers.tiff import holds_rgb
from napari_ttt.slides.slide import Slide, scene_name
from napari_ttt.viewer.pyramid import LevelArray, Recolour

SLIDE_KEY = "napari-ttt slide"
OWN_KEY = "napari-ttt"  # in the metadata of our other layers
LayerData = tuple[Any, dict[str, Any], str]


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    if not isinstance(path, str):
        return None
    file = Path(path)
    if file.is_dir():
        return read_slide if slide_files_in(file) else None
    # A general image that is not RGB is left to other readers. Any other file is taken, so that its error is ours.
    if file.suffix.lower() in TIFF_SUFFIXES and openslide.OpenSlide.detect_format(path) in (None, "generic-tiff"):
        with suppress(*DECODING_ERRORS), tifffile.TiffFile(path) as tiff:
            return read_slide if any(map(holds_rgb, tiff.series)) else None
    if file.suffix.lower() in PICTURE_SUFFIXES:
        with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
            return None if Image.getmodebase(image.mode) == "L" else read_slide
    return read_slide


def read_slide(path: str | Path) -> list[LayerData]:
    layer = slide_layer(open_slide(path))
    if viewer := napari.current_viewer():
        show_scale_bar(viewer)
    return [layer]


def slide_layer(slide: Slide, recolour: Recolour | None = None) -> LayerData:
    levels = [LevelArray(slide, level, recolour) for level in range(len(slide.levels))]
    settings = {
        "name": scene_name(Path(slide.path.stem), slide.scene, slide.scene_count),
        "rgb": True,
        "multiscale": len(levels) > 1,
        "contrast_limits": (0, 255),
        "interpolation2d": "linear",
        "scale": (slide.mpp_xy or (1, 1))[::-1],
        "units": ("um" if slide.mpp else "pixel",) * 2,
        "metadata": {SLIDE_KEY: slide},
    }
    return levels if len(levels) > 1 else levels[0], settings, "image"


def show_scale_bar(viewer: napari.Viewer) -> None:
    scale_bar = viewer.canvas.overlays.scale_bar
    scale_bar.visible = True
    scale_bar.position = "bottom_left"  # napari's notifications cover the right corner


hgsc_nest = partial(read_slide, SAMPLE_SLIDES["hgsc-nest"])
hgsc_stroma = partial(read_slide, SAMPLE_SLIDES["hgsc-stroma"])
prostate = partial(read_slide, SAMPLE_SLIDES["prostate"])
