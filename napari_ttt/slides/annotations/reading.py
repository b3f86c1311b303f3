"""Reading an annotation file."""

import gzip
import json
import os
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import shapely
from defusedxml import ElementTree

from napari_ttt.errors import Error
from napari_ttt.slides.annotations.geojson import geojson_shapes
from napari_ttt.slides.annotations.shapes import Annotations, Shape
from napari_ttt.slides.annotations.xml import xml_shapes
from napari_ttt.slides.slide import Slide

SUFFIXES = (".geojson", ".json", ".xml", ".gz", ".zip")
MAX_BYTES = 100_000_000
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, SyntaxError, RecursionError, OverflowError)
_UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError, shapely.errors.ShapelyError)


def read_annotations(path: str | os.PathLike[str], slide: Slide, *, cropped: bool = True) -> Annotations:
    """QuPath GeoJSON, ASAP XML or ImageScope XML.

    QuPath counts from the corner of the scanned part. Pass `cropped=False` for GeoJSON that counts from level 0's.
    """
    path = Path(path).expanduser()
    is_xml = ".xml" in (suffix.lower() for suffix in path.suffixes[-2:])
    try:
        content = _unpacked(path)
        shapes = list(xml_shapes(ElementTree.fromstring(content)) if is_xml else geojson_shapes(json.loads(content)))
    except (*_MALFORMED, *_UNREADABLE) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise Error(
            f"{path.name} cannot be read ({cause}): give QuPath GeoJSON, ASAP XML or ImageScope XML."
        ) from error
    offset = slide.bounds[:2] if cropped and not is_xml else (0, 0)
    placed = [Shape(shapely.transform(area, lambda points: points + offset), name) for area, name in shapes if area]
    whole = shapely.box(0, 0, slide.width, slide.height)
    kept = [shape for shape in placed if whole.intersects(shape.geometry)]
    return Annotations(path.name, kept, len(shapes) - len(placed), len(placed) - len(kept))


def annotation_file_for(slide: Path, folder: Path) -> Path:
    """The one that is named as the slide, with or without the slide's own extension."""
    stems = {slide.name.casefold(), slide.stem.casefold()}
    files = (path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES)
    found = [path for path in files if Path(path.name.casefold().removesuffix(".gz")).stem in stems]
    if len(found) != 1:
        raise Error(f"{folder} has {len(found)} annotation files named as {slide.name}: leave exactly one.")
    return found[0]


def _unpacked(path: Path) -> bytes:
    with ExitStack() as stack:
        file: IO[bytes] | gzip.GzipFile
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if len(names) != 1:
                raise ValueError(f"it holds {len(names)} files, not one")
            file = archive.open(names[0])
        else:
            file = gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")
        stack.enter_context(file)
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise Error(f"{path.name} holds over {MAX_BYTES // 10**6} MB: export the annotations without the detections.")
    return content
