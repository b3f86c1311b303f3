"""The options that read images with masks."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from napari_ttt.inference.labelled import LabelledPatches
from napari_ttt.inference.slide_patches import PatchShape
from napari_ttt.slides.masks import pair_with_masks
from napari_ttt.training.masked import LEFT_OUT, read_masked


def add_mask_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("images with masks, for a segmentation model")
    group.add_argument("--masks", type=Path, metavar="FOLDER", help="default: a masks folder, or beside the images")
    group.add_argument(
        "--classes",
        nargs="+",
        metavar="NAME",
        help=f"of the masks' values from the lowest up; {LEFT_OUT} leaves one out",
    )


def given_masked(
    sources: Sequence[Path],
    options: Namespace,
    shape: PatchShape,
    stride: int | None,
    classes: Sequence[str] | None = None,
) -> LabelledPatches:
    mpp = shape.spacing_um_px if options.slide_mpp is None else options.slide_mpp
    return read_masked(pair_with_masks(sources, options.masks), mpp, shape, stride, options.classes, classes)
