"""napari-ttt profile"""

from pathlib import Path

import napari_ttt as ttt
from napari_ttt.cli.model_folders import add_out_option, given_out
from napari_ttt.cli.options import add_model_option, add_opening_options, command_parser, given_model
from napari_ttt.cli.progress_bar import progress_bar


def run(arguments: list[str]) -> int:
    parser = command_parser("profile")
    add = parser.add_argument
    add("data", nargs="+", type=Path, help="tissue like the training data: slides, or a folder or CSV list of patches")
    add_model_option(parser)
    add_out_option(parser)
    add("--no-labels", action="store_true", help="ignore class folders and labels, and use the model's predictions")
    add_opening_options(parser)
    add("--layers", nargs="+", default=[], metavar="LAYER", help="further layers at which the DSM can then be taken")
    add("--task", choices=("simclr", "rsp", "none"), help="the head to fit (default: simclr, unless the model has one)")
    add("--steps", type=int, default=200, help="of fitting that head (default: 200)")
    add("--pixelcnn-steps", type=int, default=0, metavar="N", help="also train a PixelCNN; 4000 is usual")
    options = parser.parse_args(arguments)
    out = given_out(options)
    model = given_model(options.model)
    with progress_bar() as progress:
        profiled = ttt.profile(
            options.data,
            model,
            no_labels=options.no_labels,
            layers=options.layers,
            task=options.task,
            steps=options.steps,
            pixelcnn_steps=options.pixelcnn_steps,
            mpp=options.mpp,
            missing_mpp=options.missing_mpp,
            scene=options.scene,
            allow_coarse=options.allow_coarse,
            device=options.device,
            precision=options.precision,
            progress=progress,
        )
    ttt.save_model(profiled, out)
    print(f"{profiled.history[-1]} Saved {out}")
    return 0
