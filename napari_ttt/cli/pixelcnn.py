"""napari-ttt pixelcnn"""

from pathlib import Path

import napari_ttt as ttt
from napari_ttt.cli.options import add_opening_options, add_settings, command_parser
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.training.settings import PixelCNNSettings


def run(arguments: list[str]) -> int:
    parser = command_parser("pixelcnn")
    add = parser.add_argument
    add("data", nargs="+", type=Path, help="slides, or a folder or CSV list of patches; labels are not needed")
    add_opening_options(parser, "--slide-mpp")
    add("--out", type=Path, required=True, help="the folder to make")
    add_settings(parser, {"pixelcnn": PixelCNNSettings})
    options = parser.parse_args(arguments)
    with progress_bar() as progress:
        pixelcnn = ttt.train_pixelcnn(**vars(options), progress=progress)
    print(f"The tissue's mean log-likelihood is {pixelcnn.source.mean():.2f} nats a sub-pixel. Saved {options.out}")
    return 0
