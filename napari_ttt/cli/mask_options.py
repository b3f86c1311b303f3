"""The options that read images with masks."""

from argparse import ArgumentParser
from pathlib import Path

from napari_ttt.data.settings import LEFT_OUT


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
