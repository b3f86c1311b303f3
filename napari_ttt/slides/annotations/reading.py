"""Reading an annotation file."""

import gzip
import json
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import shapely
from defusedxml import ElementTree

from napari_ttt.errors import Error
from napari_ttt.slides.annotations import other_formats
from napari_ttt.slides.annotations.areas import cut_out, surrounds
from napari_ttt.slides.annotations.asap import asap_shapes
from napari_ttt.slides.annotations.exclusions import is_exclusion
from napari_ttt.slides.annotations.geojson import geojson_shapes
from napari_ttt.slides.annotations.imagescope import imagescope_shapes
from napari_ttt.slides.annotations.shapes import Annotations, LeftOut, Shape
from napari_ttt.slides.slide import Slide

SUFFIXES = (".geojson", ".json", ".xml", ".annotations", ".gz", ".zip")
MAX_BYTES = 100_000_000
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, SyntaxError, RecursionError, OverflowError)
_UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError, shapely.errors.ShapelyError)
_BEFORE_TEXT = b"\xef\xbb\xbf\xff\xfe\x00 \t\r\n"  # byte-order marks and white space, in any UTF


def read_annotations(path: str | os.PathLike[str], slide: Slide, *, cropped: bool = True) -> Annotations:
    """Read QuPath's GeoJSON, or the XML of ASAP, ImageScope or HALO.

    Parameters
    ----------
    path : path
    slide : Slide
        The one that they were drawn on.
    cropped : bool
        Whether GeoJSON counts from the corner of the scanned part, as QuPath's does, and not from level 0's.

    Returns
    -------
    Annotations
        With `.names`, `.region(name)` and `.labels(boxes, classes)`.

    Examples
    --------
    >>> import json, pathlib
    >>> outline = {"type": "Polygon", "coordinates": [[[0, 0], [90, 0], [0, 60]]]}
    >>> shape = {"type": "Feature", "geometry": outline, "properties": {"classification": {"name": "Tumor"}}}
    >>> _ = pathlib.Path("drawn.geojson").write_text(json.dumps(shape))
    >>> ttt.read_annotations("drawn.geojson", slide).region("tumor").bounds
    (0.0, 0.0, 90.0, 60.0)
    """
    path = Path(path).expanduser()
    try:
        content = _unpacked(path)
        first_character = content.lstrip(_BEFORE_TEXT)[:1]
        if not first_character:
            raise ValueError("it is empty")
        is_xml = first_character == b"<"
        found = _with_exclusions_cut_out(list(_xml(path.name, content) if is_xml else _json(path.name, content)))
    except (*_MALFORMED, *_UNREADABLE) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise Error(f"{path.name} cannot be read ({cause}): give {other_formats.READABLE}.") from error

    offset = slide.bounds[:2] if cropped and not is_xml else (0, 0)
    shapes = [each for each in found if isinstance(each, Shape)]
    placed = [each._replace(geometry=shapely.transform(each.geometry, lambda xy: xy + offset)) for each in shapes]
    whole = shapely.box(0, 0, slide.width, slide.height)
    kept = [shape for shape in placed if whole.intersects(shape.geometry)]
    left_out = Counter(each for each in found if isinstance(each, LeftOut))
    without_area = left_out.pop(LeftOut.POINT_OR_LINE, 0)
    return Annotations(path.name, kept, without_area, len(placed) - len(kept), left_out)


def _xml(file_name: str, content: bytes) -> Iterable[Shape | LeftOut]:
    root = ElementTree.fromstring(content)
    if root.tag == "ASAP_Annotations":
        return asap_shapes(root)
    if root.tag == "Annotations":
        return imagescope_shapes(root)
    other_formats.refuse_by_xml_root(file_name, root.tag)
    raise ValueError(f"it has the unknown root <{root.tag}>")


def _json(file_name: str, content: bytes) -> Iterable[Shape | LeftOut]:
    document = json.loads(content)
    other_formats.refuse_by_json_keys(file_name, document)
    return geojson_shapes(document)


def _with_exclusions_cut_out(found: Sequence[Shape | LeftOut]) -> list[Shape | LeftOut]:
    """The exclusions stay as shapes, since a user may give them a class."""
    shapes = {place: each for place, each in enumerate(found) if isinstance(each, Shape)}
    excluding = set(filter(is_exclusion, {shape.name for shape in shapes.values()}))
    holes = [shape.geometry for shape in shapes.values() if shape.name in excluding]
    others = {place: shape.geometry for place, shape in shapes.items() if shape.name not in excluding}
    result = list(found)
    for place, area in zip(others, cut_out(list(others.values()), holes, surrounds), strict=True):
        result[place] = LeftOut.EXCLUDED if area.is_empty else shapes[place]._replace(geometry=area)
    return result


def _unpacked(path: Path) -> bytes:
    other_formats.refuse_by_name(path.name, path.name.lower().removesuffix(".gz"))
    with ExitStack() as stack:
        file: IO[bytes] | gzip.GzipFile
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            file = archive.open(_only_member(path.name, archive))
        else:
            file = gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")
        stack.enter_context(file)
        content = file.read(MAX_BYTES + 1)
    other_formats.refuse_by_signature(path.name, content)
    if len(content) > MAX_BYTES:
        raise Error(f"{path.name} holds over {MAX_BYTES // 10**6} MB: export the annotations without the detections.")
    return content


def _only_member(file_name: str, archive: zipfile.ZipFile) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if names:
        other_formats.refuse_by_name(file_name, names[0])
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} files, not one")
    return names[0]
