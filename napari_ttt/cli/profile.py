"""napari-ttt profile"""

from dataclasses import replace
from pathlib import Path

from napari_ttt.cli.options import add_model_option, add_opening_options, command_parser, given_model, given_opening
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.data.collection import collect, holds_patches
from napari_ttt.data.labelled import has_labels, read_labelled
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.files import require_vacant
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.shift.likelihood import referred_to
from napari_ttt.shift.profiling import build_profile
from napari_ttt.training.derived_models import save_profiled
from napari_ttt.training.head_fitting import with_head
from napari_ttt.training.pixelcnn import fit_pixelcnn


@explaining_out_of_memory()
def run(arguments: list[str]) -> int:
    parser = command_parser("profile")
    add = parser.add_argument
    add("data", nargs="+", type=Path, help="tissue like the training data: slides, or a folder or CSV list of patches")
    add_model_option(parser)
    add("--out", type=Path, required=True, help="the model folder to make")
    add("--no-labels", action="store_true", help="ignore class folders and labels, and use the model's predictions")
    add_opening_options(parser)
    add("--layers", nargs="+", default=[], metavar="LAYER", help="further layers at which the DSM can then be taken")
    add("--task", choices=("simclr", "rsp", "none"), help="the head to fit (default: simclr, unless the model has one)")
    add("--steps", type=int, default=200, help="of fitting that head (default: 200)")
    add("--pixelcnn-steps", type=int, default=0, metavar="N", help="also train a PixelCNN; 4000 is usual")
    options = parser.parse_args(arguments)
    if options.pixelcnn_steps < 0 or options.steps < 1:
        raise Error("--pixelcnn-steps must be 0 or more, and --steps 1 or more.")
    original, runtime = given_model(options.model), choose_runtime(options.device, options.precision)
    require_vacant(options.out)
    config = original.config
    first, *others = options.data
    if not (others or options.no_labels) and has_labels(first) and holds_patches(first):
        data = read_labelled(first, original.classes).fitted_to(config)
    else:
        data = collect(options.data, config, stride=config.patch_size_pixels, opening=given_opening(options))
    with progress_bar() as progress:
        if (task := options.task or ("none" if config.secondary_task else "simclr")) != "none":
            original = with_head(original, task, data.patches, options.steps, runtime, progress)
        profile, pixelcnn = build_profile(original.network, data, runtime, progress, options.layers), original.pixelcnn
        if options.pixelcnn_steps:
            pixelcnn = fit_pixelcnn(data.patches, config.spacing_um_px, options.pixelcnn_steps, runtime, 0, progress)
        elif pixelcnn:
            pixelcnn = referred_to(data.patches, pixelcnn, runtime, progress)
    classes = "labelled" if data.has_labels else "predicted"
    save_profiled(replace(original, profile=profile, pixelcnn=pixelcnn), classes, options.out)
    print(f"Profiled {len(profile.strata):,} patches, with {classes} classes. Saved {options.out}")
    return 0
