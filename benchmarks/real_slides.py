"""`auto` through the public API on contiguous tissue with tumour masks.

Usage: python benchmarks/real_slides.py DATA
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import napari_ttt as ttt

BCSS_MPP = 0.28


def score_breast_tissue(data):
    print("\n| BCSS region | Model | Patches | Balanced accuracy, unadapted | With auto |")
    for path in sorted(data.glob("bcss/*.jpg")):
        mask = np.asarray(Image.open(path.with_name(f"{path.stem}_tumour.png")).convert("L")) > 0
        with tempfile.TemporaryDirectory() as folder:
            tifffile.imwrite(Path(folder, "slide.tiff"), np.asarray(Image.open(path)), tile=(256, 256))
            slide = ttt.open_slide(Path(folder, "slide.tiff"), mpp=BCSS_MPP)
            for model in map(ttt.load_model, ("lymph-node", "colorectal")):
                stride, scores = model.config.patch_size_pixels // 3, []
                for each in (model, ttt.adapt(slide, model, stride=stride)):
                    prediction = ttt.predict(slide, each, stride=stride)
                    x, y = (prediction.boxes[:, :2] + prediction.boxes[:, 2:] // 2).T
                    truth, found = mask[y, x], prediction.labels == model.classes.index("tumour")
                    scores.append(f"{(found[truth].mean() + 1 - found[~truth].mean()) / 2:.1%}")
                declined = " (declined)" if each.report.declined else ""
                print(f"| {path.stem} | {model.name} | {len(x)} | {scores[0]} | {scores[1]}{declined} |")


if __name__ == "__main__":
    score_breast_tissue(Path(sys.argv[1]))
