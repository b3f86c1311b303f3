"""napari-ttt report"""

from napari_ttt.adaptation.methods import METHODS
from napari_ttt.cli.cohort import cohort_parser, run_and_print
from napari_ttt.cli.options import add_settings


def run(arguments: list[str]) -> int:
    parser = cohort_parser("report")
    parser.add_argument("--adapt", choices=METHODS, default="auto", help="default: auto")
    add_settings(parser, METHODS)
    return run_and_print("report", parser.parse_args(arguments))
