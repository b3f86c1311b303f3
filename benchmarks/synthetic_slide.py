"""Large slides for timing: a sample slide's real tissue, repeated."""

import itertools

import numpy as np
import simplejpeg
import tifffile
from PIL import Image

from napari_ttt import open_slide
from napari_ttt.sample_data import SAMPLE_SLIDES

TILE_PX = 256
PERIOD_PX = 1024


def write_slide(path, width, height, mpp, quality=80):
    """An Aperio-style file with JPEG tiles and levels at 1, 4, 16 and 32."""
    tissue = Image.fromarray(open_slide(SAMPLE_SLIDES["hgsc-nest"]).read(200, 200, PERIOD_PX, PERIOD_PX))
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in (1, 4, 16, 32):
            shape = (height // downsample, width // downsample, 3)
            tiff.write(
                _encoded_tiles(np.tile(tissue.reduce(downsample), (downsample, downsample, 1)), shape, quality),
                shape=shape,
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                photometric="ycbcr",
                description=f"Aperio Image Library\n{width}x{height}|MPP = {mpp}",
                metadata=None,
            )
    return path


def _encoded_tiles(period, shape, quality):
    count = PERIOD_PX // TILE_PX
    tiles = period.reshape(count, TILE_PX, count, TILE_PX, 3).swapaxes(1, 2).copy()
    encoded = [[simplejpeg.encode_jpeg(tile, quality, colorsubsampling="420") for tile in row] for row in tiles]
    for row, column in itertools.product(*(range(-(-side // TILE_PX)) for side in shape[:2])):
        yield encoded[row % count][column % count]
