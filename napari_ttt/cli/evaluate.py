"""napari-ttt evaluate"""

from argparse import ArgumentParser
from pathlib import Path
from typing import get_args

import napari_ttt as ttt
from napari_ttt.cli.mask_options import add_mask_options
from napari_ttt.cli.options import add_coarse_option, add_model_option, command_parser
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.evaluation.settings import SHIFTS, EvaluationSettings, Half


def run(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    with progress_bar() as progress:
        result = ttt.evaluate(**vars(options), progress=progress)
    print(result)
    print(f"Saved in {options.out}. For sensitivity, the positive class is {result.positive_class}.")
    return 0


def _parser() -> ArgumentParser:
    defaults = EvaluationSettings()
    parser = command_parser("evaluate")
    add = parser.add_argument
    add(
        "data",
        type=Path,
        help="patches that the model never saw, at its scale: class folders, a CSV list, or images with masks",
    )
    add_mask_options(parser)
    add("--slide-mpp", type=float, help="µm per pixel of images with masks (default: the model's)")
    add_coarse_option(parser)
    add_model_option(parser)
    add("--out", type=Path, required=True, help="the folder to make")
    add(
        "--methods",
        nargs="+",
        metavar="METHOD",
        help=f"each with any settings, as in adabn:scope=slide,prior=16 (default: {' '.join(defaults.methods)})",
    )
    add("--step-sizes", nargs="+", type=float, help="also plot one step of ttt-simclr at each of these")
    add("--shifts", nargs="+", choices=SHIFTS, help=f"to simulate (default: {' '.join(defaults.shifts)})")
    add("--sizes", nargs="+", type=int, help=f"patches in a region (default: {' '.join(map(str, defaults.sizes))})")
    add("--repeats", type=int, help=f"times that each kind of slide is assembled (default: {defaults.repeats})")
    add("--slides", nargs="+", metavar="SLIDE", help="use only these slides of a CSV list")
    add(
        "--half",
        choices=get_args(Half),
        help="use one fixed half of the data: choose settings on one, report the other",
    )
    add("--seed", type=int, help=f"of the regions and the methods (default: {defaults.seed})")
    return parser
