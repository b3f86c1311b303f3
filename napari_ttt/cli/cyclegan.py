"""napari-ttt cyclegan"""

from pathlib import Path

import napari_ttt as ttt
from napari_ttt.cli.options import add_opening_options, add_settings, command_parser
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.training.settings import TranslatorSettings

_TISSUE = "slides, or a folder or CSV list of patches"


def run(arguments: list[str]) -> int:
    parser = command_parser("cyclegan")
    add = parser.add_argument
    add("--source", nargs="+", type=Path, required=True, help=f"tissue like the model's training data: {_TISSUE}")
    add("--target", nargs="+", type=Path, required=True, help=f"tissue in the new stain: {_TISSUE}")
    add_opening_options(parser, "--slide-mpp")
    add("--out", type=Path, required=True, help="the folder to make; the same command resumes")
    add_settings(parser, {"cyclegan": TranslatorSettings})
    options = parser.parse_args(arguments)
    with progress_bar() as progress:
        ttt.train_translator(**vars(options), progress=progress)
    print(f"Saved {options.out}. Look at its samples.png, then adapt with cyclegan and --translator {options.out}")
    return 0
