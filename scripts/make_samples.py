"""Make the sample slides from their source images. sample_data/slides/NOTICE.md says where those are.

Usage: python scripts/make_samples.py hgsc_nest.jpg hgsc_stromal_he.jpg slide.jpeg
"""

import sys

import numpy as np
import tifffile
from PIL import Image

from napari_ttt.sample_data import SAMPLE_SLIDES

ESTIMATED_MPP = 0.5

for source, target in zip(sys.argv[1:], SAMPLE_SLIDES.values(), strict=True):
    image = Image.open(source).convert("RGB")
    with tifffile.TiffWriter(target) as tiff:
        for downsample in (1, 2, 4):
            tiff.write(
                np.asarray(image.reduce(downsample)),
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 90 if downsample == 1 else 80},
                subfiletype=int(downsample > 1),
                resolution=(1e4 / ESTIMATED_MPP / downsample,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )
