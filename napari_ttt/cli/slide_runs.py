"""What the commands on slides share: their options, and going through the slides."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from napari_ttt.adaptation.api import configure
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.cli.annotated import Annotated, add_annotation_options, annotations_for
from napari_ttt.cli.options import add_slide_options, command_parser, given_model, given_settings
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.files import folder_name, require_writable
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.inference.slide_patches import SlidePatches, select_patches
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress
from napari_ttt.results.records import read_run, record_paths
from napari_ttt.results.tables import Record
from napari_ttt.results.writers import describe_run
from napari_ttt.slides.cohort import Listed
from napari_ttt.slides.opening import open_slide
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide


@dataclass(frozen=True)
class SlideRun:
    slide: Slide
    model: Model
    region: Region | None
    annotated: Annotated | None
    keywords: dict[str, Any]  # for the API calls
    folder: Path
    record: Record

    @property
    def progress(self) -> Progress:
        return self.keywords["progress"]

    def select(self) -> SlidePatches:
        grid = (self.keywords["stride"], self.keywords["tissue_only"])
        return select_patches(self.slide, self.model.config, self.region, *grid)

    def truth(self, boxes: np.ndarray) -> np.ndarray | None:
        return (
            self.annotated.annotations.labels(boxes, self.model.classes, self.annotated.mapping)
            if self.annotated
            else None
        )


def slide_parser(name: str, slides_help: str | None = None) -> ArgumentParser:
    parser = command_parser(name)
    add_slide_options(parser, slides_help)
    parser.add_argument("--out", type=Path, required=True, help="results go to OUT/<slide>/")
    parser.add_argument("--overwrite", action="store_true", help="replace this command's earlier results")
    parser.add_argument("--missing-mpp", type=float, help="µm per pixel of just those slides that record none")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--region", nargs=4, type=float, metavar=("X", "Y", "WIDTH", "HEIGHT"), help="in level-0 pixels")
    add_annotation_options(parser, place)
    return parser


def method_settings(options: Namespace) -> dict[str, Any]:
    """Those given for the method that --adapt names, checked."""
    settings = given_settings(options, METHODS)
    if options.adapt:
        configure(options.adapt, settings)
    elif settings:
        raise Error(f"--{next(iter(settings)).replace('_', '-')} is a setting of a method: name one with --adapt.")
    return settings


class SlideRuns:
    """A command's options, checked before any work."""

    def __init__(self, options: Namespace) -> None:
        self.options, self.model = options, given_model(options.model)
        self.stride = self.model.config.labelled_pixels if options.stride is None else options.stride
        self._region = Region.box(*options.region) if options.region else None
        require_writable(options.out)

    @cached_property
    def runtime(self) -> Runtime:
        """Chosen where the work is done, which may not be where the command was typed."""
        return choose_runtime(self.options.device, self.options.precision)

    @property
    def keywords(self) -> dict[str, Any]:
        return {"stride": self.stride, "tissue_only": not self.options.include_glass, **self.runtime.options}

    def open(self, listed: Listed, folder: Path, progress: Progress) -> SlideRun:
        slide = open_slide(listed.path, listed.mpp_or(self.options.mpp), icc=self.options.icc)
        if slide.mpp is None and (mpp := self.options.missing_mpp) is not None:
            slide = slide.reopened((mpp, mpp), icc=slide.icc)
        if not self.options.overwrite and not all(read_run(each).slide.is_of(slide) for each in record_paths(folder)):
            raise Error(f"{folder} holds the results of another slide of this name: choose another --out.")
        annotated = annotations_for(slide, self.model, self.options)
        region = annotated.region if annotated else self._region
        record = describe_run(slide, self.model, self.keywords, region)
        return SlideRun(slide, self.model, region, annotated, {**self.keywords, "progress": progress}, folder, record)

    def each(
        self, slides: Sequence[Listed], files: Sequence[str], work: Callable[[Listed, Path, Progress], str]
    ) -> int:
        """`work` writes `files` in a slide's folder, and returns a line to print. A failure stops no other slide."""
        folders, runtime, status = result_folders([each.path for each in slides], self.options.out), self.runtime, 0
        for path in (folder / name for folder in folders.values() for name in files):
            if path.exists() and not self.options.overwrite:
                raise Error(f"{path} already exists: choose another --out, or pass --overwrite.")
        for listed in dict.fromkeys(slides):
            try:
                with progress_bar() as progress, explaining_out_of_memory():
                    line = work(listed, folders[listed.path], progress)
                print(f"{listed.path.name}: {line} Saved in {folders[listed.path]} ({runtime}).")
            except Error as error:
                print(failure_line(listed.path.name, error), file=sys.stderr)
                status = 1
        return status


def failure_line(slide: str, error: object) -> str:
    return f"napari-ttt: {'' if slide in str(error) else f'{slide}: '}{error}"


def result_folders(slides: Sequence[Path], out: Path) -> dict[Path, Path]:
    by_name: dict[str, Path] = {}
    for path in slides:
        other = by_name.setdefault(folder_name(path).casefold(), path)
        if other != path:
            raise Error(f"{other} and {path} would share a result folder: run them with different --out folders.")
    return {path: out / folder_name(path) for path in slides}
