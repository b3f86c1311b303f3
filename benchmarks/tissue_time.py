"""The time to choose a slide's patches, which includes finding its tissue.

Usage: python benchmarks/tissue_time.py DATA
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from markdown_table import table
from PIL import Image
from synthetic_slide import Mosaic
from tissue import PATCH
from tissue_scenes import INKS, lay_out
from tissue_sections import MPP, real_glass, sections

import napari_ttt as ttt
from napari_ttt.data.slide_patches import select_patches
from napari_ttt.sample_data import SAMPLE_SLIDES

REPEATS = 7
SCENES_ACROSS = 5


def main(data):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        slides = {
            "The sample, 0.8 mm": SAMPLE_SLIDES["hgsc-nest"],
            "CMU-1-Small-Region, 1.5 mm": data / "slides/CMU-1-Small-Region.svs",
            "A clean SVS, 20 mm": Mosaic(40_000, 0.5, share=0.7, islands=3).write_svs(folder / "20.svs"),
            "A clean SVS, 50 mm": Mosaic(100_000, 0.5, share=0.7, islands=3).write_svs(folder / "50.svs"),
            "A TIFF with ink of seven colours all over, 23 mm": write_inked(data, folder / "inked.tiff"),
        }
        rows = [(title, f"{1000 * seconds_for(path):.0f}") for title, path in slides.items()]
    table("Choosing the patches", ("Slide", "ms"), rows)


def seconds_for(path):
    seconds = []
    for _ in range(REPEATS):
        slide = ttt.open_slide(path)
        start = time.perf_counter()
        select_patches(slide, PATCH, None, None, True)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def write_inked(data, path):
    random, dust = np.random.default_rng(0), real_glass(data)
    scenes = [lay_out(each, "clean", ink, dust, random).pixels for each, ink in zip(sections(data), INKS, strict=False)]
    places = np.arange(SCENES_ACROSS**2).reshape(SCENES_ACROSS, -1) % len(scenes)
    image = Image.fromarray(np.vstack([np.hstack([scenes[index] for index in row]) for row in places]))
    options = {"compression": "jpeg", "resolution": (1e4 / MPP,) * 2, "resolutionunit": "CENTIMETER", "metadata": None}
    with tifffile.TiffWriter(path) as tiff:
        for downsample in (1, 4):
            tiff.write(
                np.asarray(image.reduce(downsample)), tile=(256, 256), subfiletype=int(downsample > 1), **options
            )
    return path


if __name__ == "__main__":
    main(Path(sys.argv[1]))
