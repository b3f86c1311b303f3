"""The options that take a slide's region and its labels from annotations."""

import re
from argparse import ArgumentParser, _ActionsContainer
from pathlib import Path

from napari_ttt.errors import Error
from napari_ttt.names import name_key

_JOINED_PAIRS = re.compile(r"=[^=]*[,;][^=]*=")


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
