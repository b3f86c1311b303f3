"""napari-ttt import"""

from argparse import ArgumentParser

import napari_ttt as ttt
from napari_ttt.cli import COMMANDS
from napari_ttt.cli.model_folders import add_out_option, given_out
from napari_ttt.cli.options import add_settings, given_settings
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.models.foreign.description import ModelDescription

_RECORDS = {"import": ModelDescription}


def run(arguments: list[str]) -> int:
    parser = ArgumentParser("napari-ttt import", description=f"{COMMANDS['import'].capitalize()}.")
    parser.add_argument("source", help="a file of weights, a folder, a zoo model's name or hf-hub:owner/name")
    add_out_option(parser)
    add_settings(parser, _RECORDS)
    options = parser.parse_args(arguments)
    out = given_out(options)
    with progress_bar() as progress:
        model = ttt.load_model(options.source, progress=progress, **given_settings(options, _RECORDS))
    ttt.save_model(model, out)
    scale = f"{model.config.patch_size_pixels} px at {model.config.spacing_um_px:.4g} µm/px"
    print(f"{', '.join(model.classes)}; {scale}. Saved {out}")
    return 0
