"""The files that make up a slide in a scanner's format."""

import os
import re
import struct
from pathlib import Path

from napari_ttt.slides.readers.held_files import HeldFile

_MAX_INDEX_BYTES = 4 * 2**20
_WHOLE_SLIDE_CLASS = b"1.2.840.10008.5.1.4.1.1.77.1.6"
_CLASS_TAG = (0x0002, 0x0002)
_SERIES_TAG = (0x0020, 0x000E)
_ITEM_GROUP = 0xFFFE
_END_OF_SEQUENCE = (_ITEM_GROUP, 0xE0DD)
_UNDEFINED_LENGTH = 2**32 - 1
_LONG_TYPES = {b"OB", b"OD", b"OF", b"OL", b"OV", b"OW", b"SQ", b"SV", b"UC", b"UN", b"UR", b"UT", b"UV"}


def companions(file: HeldFile, vendor: str) -> list[Path]:
    """The slide's other files."""
    path = file.path
    if vendor == "dicom":
        series = dicom_series(path)
        if series is None:
            raise ValueError("it names no series of whole-slide images")
        return [other for other in _files_in(path.parent) if other != path and dicom_series(other) == series]
    index = index_of(file, vendor)
    if not index:
        return []
    folder = path.with_suffix("") if vendor == "mirax" else path.parent
    listed = {name.lower() for name in ("Slidedat.ini", *index.values())}  # they were written on Windows
    return [other for other in _files_in(folder) if other.name.lower() in listed and other != path]


def index_of(file: HeldFile, vendor: str) -> dict[str, str]:
    """The keys and values in a MIRAX, VMS or VMU slide's index, whatever their section. Empty for other formats."""
    if vendor == "mirax":
        file = HeldFile(file.path.with_suffix("") / "Slidedat.ini")
    elif vendor != "hamamatsu" or is_tiff(file):
        return {}
    lines = (line.partition("=") for line in re.split("[\r\n]", os.fsdecode(file.read(0, _MAX_INDEX_BYTES))))
    return {key.strip(): value.strip() for key, equals, value in lines if equals}


def is_tiff(file: HeldFile) -> bool:
    return file.read(0, 4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_dicom(file: HeldFile) -> bool:
    return file.read(128, 4) == b"DICM"


def dicom_series(path: Path) -> bytes | None:
    """The UID that the files of one DICOM slide share, or None for any other file."""
    try:
        with path.open("rb") as file:
            if file.read(132)[128:] != b"DICM":
                return None
            depth = 0  # in sequences, where other series may be referred to
            while True:
                group, element, kind, length = struct.unpack("<HH2sH", file.read(8))
                if group == _ITEM_GROUP or not (kind.isalpha() and kind.isupper()):  # no type, and a longer length
                    length = int.from_bytes(kind, "little") + (length << 16)
                elif kind in _LONG_TYPES:
                    length = int.from_bytes(file.read(4), "little")
                tag = (group, element)
                if tag == _CLASS_TAG:
                    if file.read(min(length, 64)).strip(b"\0 ") != _WHOLE_SLIDE_CLASS:
                        return None
                elif depth == 0 and tag == _SERIES_TAG:
                    return file.read(min(length, 64)).strip(b"\0 ")
                elif group == 0 or (depth == 0 and _SERIES_TAG < tag < (_ITEM_GROUP, 0)):
                    return None
                elif tag == _END_OF_SEQUENCE:
                    depth -= 1
                elif length != _UNDEFINED_LENGTH:
                    file.seek(length, os.SEEK_CUR)
                elif group != _ITEM_GROUP:
                    depth += 1
    except (OSError, struct.error):
        return None


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file())
