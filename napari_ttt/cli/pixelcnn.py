"""napari-ttt pixelcnn"""

from pathlib import Path

from napari_ttt.cli.options import add_opening_options, command_parser, given_opening
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.data.collection import collect
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.files import new_folder, require_vacant
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.pixelcnn import Crops, write_pixelcnn
from napari_ttt.training.pixelcnn import fit_pixelcnn


@explaining_out_of_memory()
def run(arguments: list[str]) -> int:
    parser = command_parser("pixelcnn")
    add = parser.add_argument
    add("data", nargs="+", type=Path, help="slides, or a folder or CSV list of patches; labels are not needed")
    add("--mpp", type=float, required=True, help="µm per pixel of the patches, or at which to read the slides")
    add_opening_options(parser, "--slide-mpp")
    add("--out", type=Path, required=True, help="the folder to make")
    add("--steps", type=int, default=4000, help="default: 4000")
    add("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if not (0 < options.mpp < 1000 and options.steps > 0 and options.seed >= 0):
        raise Error("--mpp and --steps must be above 0, and --seed 0 or more.")
    runtime = choose_runtime(options.device, options.precision)
    require_vacant(options.out)
    tissue = collect(options.data, Crops(options.mpp), opening=given_opening(options, "--slide-mpp"))
    with progress_bar() as progress:
        pixelcnn = fit_pixelcnn(tissue.patches, options.mpp, options.steps, runtime, options.seed, progress)
    with new_folder(options.out) as draft:
        write_pixelcnn(draft, pixelcnn)
    print(f"The tissue's mean log-likelihood is {pixelcnn.source.mean():.2f} nats a sub-pixel. Saved {options.out}")
    return 0
