"""napari-ttt predict"""

from napari_ttt.adaptation.methods import METHODS
from napari_ttt.cli.cohort import cohort_parser, run_and_print
from napari_ttt.cli.options import add_settings


def run(arguments: list[str]) -> int:
    parser = cohort_parser("predict")
    parser.add_argument("--adapt", choices=METHODS, help="adapt the model to each slide first")
    parser.add_argument("--seed", type=int, default=0, help="of the adaptation (default: 0)")
    parser.add_argument("--geojson", action="store_true", help="also write tiles for QuPath")
    add_settings(parser, METHODS)
    return run_and_print("predict", parser.parse_args(arguments))
