"""A U-Net trained on each BCSS region and scored on the other, and how well its patches meet.

Usage: python benchmarks/segmentation.py DATA OUT
"""

import sys
from pathlib import Path

import numpy as np

import napari_ttt as ttt
from napari_ttt.cli import main

SCALE = ["--slide-mpp", "0.28"]


def seams(image, model):
    """The mean step in probability between neighbouring cells: across two patches, and within one."""
    found = ttt.predict(ttt.open_slide(image, mpp=0.28), model, tissue_only=False)
    grid = found.patches.grid
    picture = np.zeros((grid.painted.rows, grid.painted.columns))
    picture[tuple(found.patches.painted_cells.T)] = found.probabilities[:, 1]
    steps = np.abs(np.diff(picture)).mean(0)
    return steps[grid.split - 1 :: grid.split].mean(), steps[grid.split // 2 - 1 :: grid.split].mean()


images, out = sorted(Path(sys.argv[1]).glob("bcss/*.jpg")), Path(sys.argv[2])
for source, test in (images, images[::-1]):
    model, recipe = str(out / source.stem), ["--segment", "--mpp", "0.56", "--steps", "400", "--validation", "0"]
    assert Path(model).exists() or main(["train", str(source), *SCALE, *recipe, "--out", model]) == 0
    print(f"\nTrained on {source.stem} and scored on {test.stem}")
    methods = ["--methods", "auto", "adabn", "macenko", "--sizes", "1000"]
    assert main(["evaluate", str(test), *SCALE, "--model", model, *methods, "--out", f"{model}-scores"]) == 0
    print("Steps across patches {:.4f}, and within them {:.4f}".format(*seams(test, ttt.load_model(model))))
