"""napari-ttt context"""

from typing import get_args

from napari_ttt.adaptation.methods import METHODS
from napari_ttt.cli.cohort import cohort_parser, run_and_print
from napari_ttt.cli.options import add_settings
from napari_ttt.cohort.settings import ContextSettings

_FILLS = get_args(ContextSettings.model_fields["fill"].annotation)


def run(arguments: list[str]) -> int:
    parser = cohort_parser("context", "slides, folders of them, or a folder or CSV list of patches, labelled or not")
    parser.add_argument("--centre", type=int, help="pixels always kept (default: the model's, or a third of a patch)")
    parser.add_argument("--fill", choices=_FILLS, default="black", help="what hides the border (default: black)")
    second = parser.add_mutually_exclusive_group()
    second.add_argument("--versus", metavar="MODEL", help="a second model, for the same tables and plots")
    second.add_argument("--adapt", choices=METHODS, help="compare with the model as this method adapts it")
    add_settings(parser, METHODS)
    return run_and_print("context", parser.parse_args(arguments))
