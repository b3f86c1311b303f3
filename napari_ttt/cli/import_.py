"""napari-ttt import"""

from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

from napari_ttt.cli import COMMANDS
from napari_ttt.cli.options import add_settings, given_settings
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.errors import Error
from napari_ttt.files import require_vacant
from napari_ttt.models.foreign.facts import Facts, MissingFacts
from napari_ttt.models.loading import is_published, load_model
from napari_ttt.training.derived_models import save_model

_RECORDS = {"import": Facts}


def run(arguments: list[str]) -> int:
    parser = ArgumentParser("napari-ttt import", description=f"{COMMANDS['import'].capitalize()}.")
    parser.add_argument("source", help="a file of weights, a folder, a zoo model's name or hf-hub:owner/name")
    parser.add_argument("--out", type=Path, required=True, help="the model folder to make")
    add_settings(parser, _RECORDS)
    options = parser.parse_args(arguments)
    require_vacant(options.out)
    try:
        with progress_bar() as progress:
            model = load_model(options.source, progress=progress, **given_settings(options, _RECORDS))
    except MissingFacts as error:
        wanted = " ".join(f"--{name.replace('_', '-')}" for name in error.wanted)
        raise Error(f"{error.cause}: give {wanted}.") from error
    if not is_published(options.source):  # the card is headed by the name, and a fold's file may be named for a slide
        model = replace(model, name="Imported model")
    save_model(model, options.out)
    scale = f"{model.config.patch_size_pixels} px at {model.config.spacing_um_px:.4g} µm/px"
    print(f"{', '.join(model.classes)}; {scale}. Saved {options.out}")
    return 0
