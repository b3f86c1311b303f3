"""What the commands on slides share: their options, and going through the slides."""

import hashlib
import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from napari_ttt.adaptation.api import configure
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.analysis.basis import Basis
from napari_ttt.cli.annotated import Annotated, add_annotation_options, annotations_for
from napari_ttt.cli.options import add_slide_options, command_parser, given_model, given_opening, given_settings
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.cohort.reruns import require_same_slide
from napari_ttt.data.slide_patches import SlidePatches, select_patches
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.files import claimed, clear_dead_drafts, explaining_unusable_paths, require_writable
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.prediction import provenance_of
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress
from napari_ttt.records import Record, read_json
from napari_ttt.slides.cohort import Listed
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

_REQUEST = "request_sha256"
_NO_PART_OF_A_REQUEST = ("versions", "device", "precision", "class_map_precision")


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
        patches = select_patches(self.slide, self.model.config, self.region, *grid)
        patches.log_ink()
        return patches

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
    """A command's options, checked before any work. `options.slides` has a path for each slide and scene."""

    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.model = given_model(options.model)
        self._opening = given_opening(options).among(len(options.slides))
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

    def describe_runtime(self, precisions: Iterable[str]) -> str:
        """With the precisions that ran, since a model that needs fp32 gets it whatever was asked for."""
        return str(self.runtime).replace(self.runtime.precision, " and ".join(dict.fromkeys(precisions)))

    def precision_of(self, model: Model) -> str:
        return engine_for(model.network, self.runtime).precision

    def open(self, listed: Listed, folder: Path, progress: Progress, own_records: Sequence[str]) -> SlideRun:
        """`own_records` are the names of those that the command writes."""
        slide = self._opening.open(listed)
        if not self.options.overwrite:
            require_same_slide(folder, slide, own_records)
        annotated = annotations_for(slide, self.model, self.options)
        region = annotated.region if annotated else self._region
        record = Basis.of(slide, self.model, self.stride, not self.options.include_glass).record(
            region
        ) | provenance_of(self.model, self.runtime)
        return SlideRun(slide, self.model, region, annotated, {**self.keywords, "progress": progress}, folder, record)

    def with_request(self, record: Record, settings: Record, labels: np.ndarray | None) -> Record:
        """The record, with a checksum of all that its result depends on."""
        basis = {name: value for name, value in record.items() if name not in _NO_PART_OF_A_REQUEST}
        request = [basis, settings, self.options.precision, None if labels is None else labels.tolist()]
        return {**record, _REQUEST: hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()}

    def has_done(self, folder: Path, files: Sequence[str], record: Record) -> bool:
        """Whether these files, with their record last, answer the same request. Any others are never replaced."""
        existing = [folder / name for name in files if (folder / name).exists()]
        if self.options.overwrite or not existing:
            return False
        earlier = read_json(folder / files[-1]) or {}
        if earlier.get(_REQUEST) != record[_REQUEST] or existing[0].name != files[0]:
            raise Error(f"{existing[0]} already exists: choose another --out, or pass --overwrite.")
        return True

    def saved(self, line: str, folder: Path, models: Iterable[Model]) -> str:
        return f"{line} Saved in {folder} ({self.describe_runtime(map(self.precision_of, models))})."

    def each(self, command: str, slides: Sequence[Listed], work: Callable[[Listed, Path, Progress], str]) -> int:
        """`work` writes in a slide's folder, and returns a line to print. A failure stops no other slide."""
        require_separate_folders(slides)
        self.runtime  # noqa: B018  (a wrong device would fail every slide)
        status = 0
        for listed in slides:
            folder = self.options.out / listed.folder
            try:
                with working_in(folder, command), progress_bar() as progress:
                    line = work(listed, folder, progress)
                print(f"{listed.name}: {line}")
            except Error as error:
                print(failure_line(listed.name, error), file=sys.stderr)
                status = 1
        return status


@contextmanager
def working_in(folder: Path, command: str) -> Iterator[None]:
    """Two runs of one command take turns at a slide's folder, so the second finds the results of the first."""

    def announce() -> None:
        print(f"Waiting for another {command} that is writing in {folder}.", file=sys.stderr)

    with claimed(folder, announce, purpose=command), explaining_unusable_paths(), explaining_out_of_memory():
        clear_dead_drafts(folder)
        yield


def already_done(folder: Path) -> str:
    return f"Already done, in {folder}."


def failure_line(slide: str, error: object) -> str:
    return f"napari-ttt: {'' if slide in str(error) else f'{slide}: '}{error}"


def require_separate_folders(slides: Sequence[Listed]) -> None:
    by_folder: dict[str, Listed] = {}
    for each in slides:
        other = by_folder.setdefault(each.folder.casefold(), each)
        if other != each:
            raise Error(
                f"{other.path} and {each.path} would share a result folder: run them with different --out folders."
            )
