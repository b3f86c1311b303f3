"""napari-ttt cyclegan"""

from pathlib import Path

import torch

from napari_ttt.cli.options import add_opening_options, add_settings, command_parser, given_opening, given_settings
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.cli.unfinished import unfinished
from napari_ttt.data.collection import collect, holds_patches
from napari_ttt.data.reading import load_pixels
from napari_ttt.errors import explaining_invalid
from napari_ttt.files import require_vacant
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.pixelcnn import Crops
from napari_ttt.training.cyclegan import CROP_PX, CycleGanSettings, train_cyclegan
from napari_ttt.training.translator_files import (
    SAMPLE_PATCHES,
    SAMPLES_FILE,
    SNAPSHOTS,
    save_translator,
    write_snapshot,
)

_RECORDS = {"cyclegan": CycleGanSettings}


def run(arguments: list[str]) -> int:
    parser = command_parser("cyclegan")
    add, tissue = parser.add_argument, "slides, or a folder or CSV list of patches"
    add("--source", nargs="+", type=Path, required=True, help=f"tissue like the model's training data: {tissue}")
    add("--target", nargs="+", type=Path, required=True, help=f"tissue in the new stain: {tissue}")
    add_opening_options(parser, "--slide-mpp")
    add("--out", type=Path, required=True, help="the folder to make; the same command resumes")
    add_settings(parser, _RECORDS)
    options = parser.parse_args(arguments)
    with explaining_invalid("These settings"):
        settings = CycleGanSettings(**given_settings(options, _RECORDS))
    runtime, crops = choose_runtime(options.device, options.precision), Crops(settings.mpp, patch_size_pixels=CROP_PX)
    require_vacant(options.out)
    slide_sources = [path for path in (*options.source, *options.target) if not holds_patches(path)]
    opening = given_opening(options, "--slide-mpp").among(len(slide_sources))
    stains = [collect(paths, crops, opening=opening).patches for paths in (options.source, options.target)]
    samples = [load_pixels(each.subset(each.sample_indices(SAMPLE_PATCHES, 0)), torch.device("cpu")) for each in stains]
    with unfinished(options.out, SAMPLES_FILE, SNAPSHOTS) as work, progress_bar() as progress:
        translator = train_cyclegan(
            stains[0],
            stains[1],
            settings,
            runtime,
            progress,
            checkpoints=work,
            on_check=lambda step, now: write_snapshot(work, step, now, samples),
        )
        save_translator(translator, settings, work, options.out)
    print(f"Saved {options.out}. Look at its {SAMPLES_FILE}, then adapt with cyclegan and --translator {options.out}")
    return 0
