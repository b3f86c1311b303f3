"""The --out option of the commands that make one model folder from another model."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from napari_ttt.files import require_vacant


def add_out_option(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, help="the model folder to make")


def given_out(options: Namespace) -> Path:
    """It is checked now, so that no work is done for a folder that cannot be made."""
    require_vacant(options.out)
    return options.out
