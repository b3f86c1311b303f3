"""napari-ttt with no command: the viewer."""

import os
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path

import napari_ttt as ttt
from napari_ttt.cli import COMMANDS
from napari_ttt.cli.options import add_coarse_option, add_model_option, add_runtime_options
from napari_ttt.errors import Error
from napari_ttt.sample_data import DEFAULT_MODEL, DEFAULT_SAMPLE, SAMPLE_SLIDES


def run(arguments: list[str]) -> int:
    parser = ArgumentParser(
        "napari-ttt",
        description="Open a whole-slide image in the viewer.",
        epilog="commands that need no screen (napari-ttt COMMAND --help):\n"
        + "\n".join(f"  {name:10}{description}" for name, description in COMMANDS.items()),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("slide", nargs="?", type=Path, metavar="SLIDE", help="default: the sample")
    add_model_option(parser, default=f"the last one used, or {DEFAULT_MODEL}")
    parser.add_argument("--mpp", type=float, help="µm per pixel, in place of what the slide records")
    parser.add_argument("--icc", action="store_true", help="convert the slide's ICC profile to sRGB")
    parser.add_argument("--scene", type=int, metavar="N", help="of a file with several (default: the largest)")
    add_coarse_option(parser)
    parser.add_argument("--results", type=Path, metavar="FOLDER", help="the slide's saved results, to reopen")
    parser.add_argument("--version", action="version", version=ttt.__version__)
    add_runtime_options(parser)
    options = parser.parse_args(arguments)
    path = options.slide or SAMPLE_SLIDES[DEFAULT_SAMPLE]
    slide = ttt.open_slide(path, options.mpp, icc=options.icc, scene=options.scene, allow_coarse=options.allow_coarse)
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise Error(f"The viewer needs a screen and DISPLAY is not set: use ssh -X, or {', '.join(COMMANDS)}.")
    try:
        from napari_ttt.viewer.launch import run_viewer
    except ImportError as error:
        raise Error(f"The viewer needs Qt ({str(error).splitlines()[0]}): install napari-ttt's qt extra.") from error
    run_viewer(slide, options.model, options.device, options.precision, options.results)
    return 0
