"""GeoJSON, as QuPath's versions and the Python libraries write it."""

import ast
import json
from collections.abc import Iterator
from typing import Any

import shapely

from napari_ttt.slides.annotations.areas import area_of
from napari_ttt.slides.annotations.shapes import UNNAMED, Cell, Detection, LeftOut, Shape, shape_or_line

_WITHOUT_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")
# The properties that hold a class, the surest first. A table flattens classification.name to the second.
_CLASS_KEYS = ("classification", "classification_name", "class", "class_name", "classname", "label", "name")
_TYPE_KEYS = ("objecttype", "object_type", "id")  # QuPath 0.2 wrote an object's type as its id
_ROOT_TYPES = ("root", "PathRootObject")
_KINDS: dict[str, type[Shape]] = {
    **dict.fromkeys(("cell", "PathCellObject"), Cell),
    **dict.fromkeys(("detection", "tile", "PathDetectionObject", "PathTileObject"), Detection),
}


def geojson_shapes(document: Any) -> list[Shape | LeftOut]:
    """Of a collection, a bare list, one feature, a bare geometry or QuPath's hierarchy."""
    found = list(_walk(document))
    if all(isinstance(each, LeftOut) or _is_unclassified_detection(each) for each in found):
        return found
    # Nobody drew these, and they would take the class from the tissue under them.
    return [LeftOut.DETECTION if _is_unclassified_detection(each) else each for each in found]


def _is_unclassified_detection(found: Shape | LeftOut) -> bool:
    return isinstance(found, Detection) and found.name == UNNAMED


def _walk(node: Any, name: str = UNNAMED, kind: type[Shape] = Shape) -> Iterator[Shape | LeftOut]:
    if isinstance(node, list):
        for each in node:
            yield from _walk(each, name, kind)
    elif not isinstance(node, dict):
        raise ValueError(f"it has {node!r} in the place of a shape")
    elif "root" in node and "type" not in node:
        yield from _walk(node["root"])
    elif node["type"] == "FeatureCollection":
        yield from _walk(node["features"])
    elif node["type"] == "Feature":
        yield from _walk_feature(node)
    elif node["type"] == "GeometryCollection":
        yield from _walk(node["geometries"], name, kind)
    else:
        yield shape_or_line(_area(node), name, kind)


def _walk_feature(feature: dict[str, Any]) -> Iterator[Shape | LeftOut]:
    # Some programs put QuPath's properties on the feature itself.
    facts = {key.lower(): value for key, value in {**feature, **(feature.get("properties") or {})}.items()}
    names = (_class_name(facts.get(key)) for key in _CLASS_KEYS)
    name = next(filter(None, names), UNNAMED)
    object_type = next((str(facts[key]) for key in _TYPE_KEYS if facts.get(key)), "")
    descendants = facts.get("childobjects") or facts.get("children")
    is_container = object_type in _ROOT_TYPES or bool(descendants)
    geometry = feature.get("geometry") if is_container else feature["geometry"]
    if geometry:
        yield from _walk(geometry, name, _KINDS.get(object_type, Shape))
    elif not is_container:
        yield LeftOut.EMPTY
    if isinstance(descendants, list):
        yield from _walk([child for child in descendants if isinstance(child, dict)])  # others are only ids


def _area(geometry: dict[str, Any]) -> shapely.Geometry | None:
    kind = geometry["type"]
    if kind in _WITHOUT_AREA:
        return None
    if kind not in ("Polygon", "MultiPolygon"):
        raise ValueError(f"{kind!r} is no GeoJSON type")
    polygons = [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]
    parts = [area for rings in polygons if rings and (area := area_of(rings[0], rings[1:]))]
    return shapely.union_all(parts) if parts else None


def _class_name(value: Any) -> str:
    """Empty where there is none. A derived class is spelt as in QuPath: "Tumor: Positive"."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = _parsed(value.strip())
    if isinstance(value, dict):
        if value and not value.keys() & {"name", "names", "color", "colorRGB"}:
            raise ValueError(f"the class {value} has no name")
        value = value.get("names") or [value.get("parentClass"), value.get("name")]
    if isinstance(value, list):
        return ": ".join(filter(None, map(_class_name, value)))
    if isinstance(value, float) and (value.is_integer() or value != value):
        # A table's column of whole numbers becomes floats where one is missing.
        return f"{value:.0f}" if value.is_integer() else ""
    return "" if value in (None, "null") else str(value).strip()


def _parsed(text: str) -> Any:
    """A table's column holds a classification as JSON, or as Python prints it."""
    return ast.literal_eval(text) if text.startswith("{'") else json.loads(text)
