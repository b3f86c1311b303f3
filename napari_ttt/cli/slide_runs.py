"""What predict, shift and context share: their options, and going through the slides."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_ttt.cli.options import add_slide_options, command_parser
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.files import require_writable
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.model import Model
from napari_ttt.models.storage import load_model
from napari_ttt.progress import Progress
from napari_ttt.results.tables import Record
from napari_ttt.results.writers import describe_run
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide, open_slide


@dataclass(frozen=True)
class SlideRun:
    slide: Slide
    model: Model
    region: Region | None
    keywords: dict[str, Any]  # for the API calls
    folder: Path
    record: Record

    @property
    def progress(self) -> Progress:
        return self.keywords["progress"]


def slide_parser(name: str, slides_help: str | None = None) -> ArgumentParser:
    parser = command_parser(name)
    add_slide_options(parser, slides_help)
    parser.add_argument("--out", type=Path, required=True, help="results go to OUT/<slide>/")
    parser.add_argument("--overwrite", action="store_true", help="replace this command's earlier results")
    parser.add_argument(
        "--region", nargs=4, type=float, metavar=("X", "Y", "WIDTH", "HEIGHT"), help="in level-0 pixels"
    )
    return parser


class SlideRuns:
    """A command's slides, checked before any work. The command writes `files` in each one's folder."""

    def __init__(self, options: Namespace, files: Sequence[str]) -> None:
        self._folders, self._mpp = _result_folders(options.slides, options.out), options.mpp
        if not options.overwrite:
            for path in (folder / name for folder in self._folders.values() for name in files):
                if path.exists():
                    raise Error(f"{path} already exists: choose another --out, or pass --overwrite.")
        self.model, self.runtime = load_model(options.model), choose_runtime(options.device, options.precision)
        self._region = Region.box(*options.region) if options.region else None
        require_writable(options.out)
        self.keywords: dict[str, Any] = {
            "stride": self.model.config.labelled_pixels if options.stride is None else options.stride,
            "tissue_only": not options.include_glass,
            **self.runtime.options,
        }

    def open(self, path: Path, folder: Path, progress: Progress) -> SlideRun:
        slide = open_slide(path, self._mpp)
        record = describe_run(slide, self.model, self.keywords, self._region)
        return SlideRun(slide, self.model, self._region, {**self.keywords, "progress": progress}, folder, record)

    def each(self, work: Callable[[SlideRun], str]) -> int:
        return self.each_path(lambda *arguments: work(self.open(*arguments)))

    def each_path(self, work: Callable[[Path, Path, Progress], str]) -> int:
        """`work` takes a path and its result folder, and returns a line to print. A failure stops no other path."""
        status = 0
        for path, folder in self._folders.items():
            try:
                with progress_bar() as progress, explaining_out_of_memory():
                    line = work(path, folder, progress)
                print(f"{path.name}: {line} Saved in {folder} ({self.runtime}).")
            except Error as error:
                print(f"napari-ttt: {'' if path.name in str(error) else f'{path.name}: '}{error}", file=sys.stderr)
                status = 1
        return status


def _result_folders(slides: Sequence[Path], out: Path) -> dict[Path, Path]:
    by_name: dict[str, Path] = {}
    for path in slides:
        other = by_name.setdefault(path.stem.casefold(), path)
        if other != path:
            raise Error(f"{other} and {path} would share a result folder: run them with different --out folders.")
    return {path: out / path.stem for path in slides}
