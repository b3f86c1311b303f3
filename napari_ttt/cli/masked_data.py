"""The options that read images with masks."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path

from napari_ttt.data.labelled import Dataset
from napari_ttt.data.masked import LEFT_OUT, read_masked
from napari_ttt.data.slide_patches import PatchShape
from napari_ttt.slides.masks import name_values


def add_mask_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("images with masks, for a segmentation model")
    group.add_argument(
        "--masks", type=Path, metavar="FOLDER", help="default: beside the images, or masks/ beside images/"
    )
    group.add_argument(
        "--classes",
        nargs="+",
        metavar="NAME",
        help=f"of the masks' values from the lowest up, or each as VALUE=NAME; the name {LEFT_OUT} leaves one out",
    )


def given_masked(
    pairs: Mapping[Path, Path],
    options: Namespace,
    shape: PatchShape,
    stride: int | None,
    classes: Sequence[str] | None = None,
) -> Dataset:
    """It leaves the values' names in `options`, so that a test set's values mean the same."""
    names = name_values(pairs, options.classes)
    if not (options.classes and "=" in options.classes[0]):
        options.classes = [f"{value}={name}" for value, name in names.items()]
        print(f"The masks' values: {', '.join(options.classes)}", file=sys.stderr)
    mpp = shape.spacing_um_px if options.slide_mpp is None else options.slide_mpp
    return read_masked(pairs, mpp, shape, stride, names, classes, allow_coarse=options.allow_coarse)
