"""napari-ttt adapt"""

import napari_ttt as ttt
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.cli.model_folders import add_out_option, given_out
from napari_ttt.cli.options import add_settings, add_slide_options, command_parser, given_model, given_settings
from napari_ttt.cli.progress_bar import progress_bar


def run(arguments: list[str]) -> int:
    parser = command_parser("adapt")
    add_slide_options(parser)
    add_out_option(parser)
    parser.add_argument("--method", choices=METHODS, default="auto", help="default: auto")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    add_settings(parser, METHODS)
    options = parser.parse_args(arguments)
    out = given_out(options)
    model = given_model(options.model)
    with progress_bar() as progress:
        adapted = ttt.adapt(
            options.slides,
            model,
            method=options.method,
            seed=options.seed,
            stride=options.stride,
            tissue_only=not options.include_glass,
            mpp=options.mpp,
            missing_mpp=options.missing_mpp,
            scene=options.scene,
            icc=options.icc,
            allow_coarse=options.allow_coarse,
            device=options.device,
            precision=options.precision,
            progress=progress,
            **given_settings(options, METHODS),
        )
    ttt.save_model(adapted, out)
    assert adapted.report is not None
    print(f"{adapted.report} Saved {out}{', unchanged' if adapted.report.declined else ''}")
    return 0
