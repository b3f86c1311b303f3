"""napari-ttt adapt"""

from pathlib import Path

from napari_ttt.adaptation.api import adapt, configure
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.cli.options import (
    add_settings,
    add_slide_options,
    command_parser,
    given_model,
    given_opening,
    given_settings,
)
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.data.slide_patches import select_patches
from napari_ttt.files import require_vacant
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.slides.cohort import list_slides
from napari_ttt.training.derived_models import save_adapted


def run(arguments: list[str]) -> int:
    parser = command_parser("adapt")
    add_slide_options(parser)
    parser.add_argument("--out", type=Path, required=True, help="the model folder to make")
    parser.add_argument("--method", choices=METHODS, default="auto", help="default: auto")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    add_settings(parser, METHODS)
    options = parser.parse_args(arguments)
    settings = given_settings(options, METHODS)
    configure(options.method, settings)
    model, runtime = given_model(options.model), choose_runtime(options.device, options.precision)
    listed = {(each.path.resolve(), each.scene): each for each in list_slides(options.slides, options.scene)}
    opening = given_opening(options).among(len(listed))
    slides = [opening.open(each) for each in listed.values()]
    require_vacant(options.out)
    grid = {"stride": options.stride, "tissue_only": not options.include_glass}
    with progress_bar() as progress:
        adapted = adapt(
            slides, model, None, options.method, options.seed, progress=progress, **runtime.options, **grid, **settings
        )
    for slide in slides:
        select_patches(slide, model.config, None, **grid).log_ink()
    save_adapted(adapted, model, len(slides), options.out)
    print(f"{adapted.report} Saved {options.out}{', unchanged' if adapted.network is model.network else ''}")
    return 0
