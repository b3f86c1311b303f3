"""The options that take a slide's region and its labels from annotations."""

import re
import sys
from argparse import ArgumentParser, Namespace, _ActionsContainer
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_ttt.errors import Error
from napari_ttt.models.model import Model
from napari_ttt.names import name_key
from napari_ttt.slides.annotations.finding import annotation_file_for, expected_name
from napari_ttt.slides.annotations.reading import read_annotations
from napari_ttt.slides.annotations.shapes import EVERYTHING_ELSE, Annotations, ClassMap
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

_MAX_NAMES = 20
_JOINED_PAIRS = re.compile(r"=[^=]*[,;][^=]*=")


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
        action="extend",
        default=[],
        metavar="NAME=CLASS",
        help="the class for an annotation's name; NAME= leaves its shapes out; "
        "'*=CLASS' labels all other tissue, and takes the whole slide",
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
    annotations = read_annotations(path, slide, cropped=not options.no_crop)
    mapping = parse_class_map(options.class_map)
    annotations.require_on_slide()
    annotations.labels(np.empty((0, 4)), model.classes, mapping)  # a misspelt class fails now, not after the work
    region = None if mapping.get(EVERYTHING_ELSE) else annotations.region_for(model.classes, mapping)
    print_account(annotations, model.classes, mapping, "Not scored")
    return Annotated(annotations, mapping, region)


def print_account(annotations: Annotations, classes: Sequence[str], mapping: ClassMap, fate: str) -> None:
    """What the file gave, and the names that have no class, under their `fate`."""
    print(annotations.summary, file=sys.stderr)
    if unmatched := annotations.unmatched(classes, mapping):
        more = f" and {len(unmatched) - _MAX_NAMES:,} more" if len(unmatched) > _MAX_NAMES else ""
        names = ", ".join(unmatched[:_MAX_NAMES])
        print(f"{fate}, with no class in the model or --class-map: {names}{more}", file=sys.stderr)


def annotations_file(slide: Slide, given: Path, slide_count: int) -> Path:
    """`slide_count` counts each scene."""
    if given.is_dir():
        return annotation_file_for(slide, given)
    if not given.exists():
        raise Error(f"{given} does not exist: check the path after --annotations.")
    if slide_count > 1:
        raise Error(
            f"{given.name} is one slide's annotations: for several slides or scenes, "
            f"give a folder with a file for each, such as {expected_name(slide)}."
        )
    return given


def parse_class_map(pairs: list[str]) -> dict[str, str | None]:
    mapping = {}
    earlier: dict[str, tuple[str, str]] = {}  # by the key of each name, that of its class, and the pair as typed
    for pair in pairs:
        name, _, to = pair.rpartition("=")
        if not name.strip():
            raise Error(f"{pair!r} cannot be read: write --class-map as in malignant=tumour.")
        if _JOINED_PAIRS.search(pair):
            raise Error(f"{pair!r} holds several pairs: in --class-map, put spaces between them.")
        earlier_class, earlier_pair = earlier.setdefault(name_key(name), (name_key(to), pair))
        if earlier_class != name_key(to):
            raise Error(f"--class-map has both {earlier_pair!r} and {pair!r}: give each name one class.")
        mapping[name.strip()] = to.strip() or None
    return mapping
