"""The options that take a slide's region and its labels from annotations."""

import sys
from argparse import ArgumentParser, Namespace, _ActionsContainer
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_ttt.errors import Error
from napari_ttt.models.model import Model
from napari_ttt.slides.annotations.reading import annotation_file_for, read_annotations
from napari_ttt.slides.annotations.shapes import EVERYTHING_ELSE, Annotations
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide


class Annotated(NamedTuple):
    annotations: Annotations
    mapping: dict[str, str | None]
    region: Region | None


def add_annotation_options(parser: ArgumentParser, place: _ActionsContainer) -> None:
    place.add_argument(
        "--annotations",
        type=Path,
        help="GeoJSON or XML, or a folder of them named as the slides. They give the region, and labels",
    )
    parser.add_argument(
        "--class-map",
        nargs="+",
        default=[],
        metavar="NAME=CLASS",
        help="the class for an annotation's name; '*=CLASS' labels all other tissue, and takes the whole slide",
    )
    parser.add_argument(
        "--no-crop",
        action="store_true",
        help="GeoJSON counts from level 0's corner, not the scanned part's as in QuPath",
    )


def annotations_for(slide: Slide, model: Model, options: Namespace) -> Annotated | None:
    if options.annotations is None:
        if options.class_map:
            raise Error("--class-map names the classes of annotations: give --annotations too.")
        return None
    path = annotations_file(slide, options.annotations, len(options.slides))
    annotations, mapping = (
        read_annotations(path, slide, cropped=not options.no_crop),
        parse_class_map(options.class_map),
    )
    annotations.require_on_slide()
    annotations.labels(np.empty((0, 4)), model.classes, mapping)  # a misspelt class fails now, not after the work
    print(annotations.summary, file=sys.stderr)
    if unmatched := annotations.unmatched(model.classes, mapping):
        print(f"Not scored, with no class in the model or --class-map: {', '.join(unmatched[:20])}", file=sys.stderr)
    return Annotated(annotations, mapping, None if mapping.get(EVERYTHING_ELSE) else annotations.region())


def annotations_file(slide: Slide, given: Path, slide_count: int) -> Path:
    if given.is_dir():
        return annotation_file_for(slide.path, given)
    if slide_count > 1:
        raise Error(f"{given.name} is one slide's annotations: for several slides, give a folder.")
    return given


def parse_class_map(pairs: list[str]) -> dict[str, str | None]:
    for pair in (pair for pair in pairs if "=" not in pair):
        raise Error(f"{pair!r} cannot be read: write --class-map as in malignant=tumour.")
    return {name.strip(): to.strip() or None for name, _, to in (pair.rpartition("=") for pair in pairs)}
