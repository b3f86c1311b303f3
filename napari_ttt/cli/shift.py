"""napari-ttt shift"""

from pathlib import Path

from napari_ttt.cli.cohort import cohort_parser, run_and_print


def run(arguments: list[str]) -> int:
    parser = cohort_parser("shift")
    parser.add_argument("--layer", help="where the DSM is taken (default: the encoder's last stage)")
    parser.add_argument(
        "--reference",
        nargs="+",
        type=Path,
        metavar="TISSUE",
        help="slides, or a folder or list of patches, to compare with (default: the model's profile)",
    )
    parser.add_argument("--reference-mpp", type=float, help="as --mpp, for its slides")
    parser.add_argument("--reference-scene", type=int, metavar="N", help="as --scene, for its slides")
    parser.add_argument("--map", action="store_true", help="also score every patch, which takes as long as a class map")
    return run_and_print("shift", parser.parse_args(arguments))
