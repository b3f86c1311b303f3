"""ASAP's and ImageScope's XML, which share the extension and differ in the root."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from napari_ttt.slides.annotations.shapes import UNNAMED, Shape, area_of

_ASAP_AREAS = ("Polygon", "Spline", "Rectangle")
_CAMELYON_TUMOUR, _CAMELYON_CUT_OUT = ("_0", "_1"), "_2"
_FREEHAND, _RECTANGLE, _ELLIPSE = "0", "1", "2"


def xml_shapes(root: Element) -> Iterator[Shape]:
    if root.tag == "ASAP_Annotations":
        return _asap_shapes(root)
    if root.tag == "Annotations":
        return (shape for layer in root.iter("Annotation") for shape in _imagescope_shapes(layer))
    raise ValueError(f"its root is <{root.tag}>, which is neither ASAP's nor ImageScope's")


def _asap_shapes(root: Element) -> Iterator[Shape]:
    shapes = []
    for annotation in root.iter("Annotation"):
        corners = sorted(annotation.iter("Coordinate"), key=lambda corner: float(corner.get("Order", 0)))
        area = area_of(_points(corners)) if annotation.get("Type", "Polygon") in _ASAP_AREAS else None
        group = annotation.get("PartOfGroup", "").strip()
        shapes.append(Shape(area, UNNAMED if group in ("", "None") else group))
    cut_out = shapely.union_all([area for area, name in shapes if name == _CAMELYON_CUT_OUT])
    return (Shape(_without(area, cut_out) if name in _CAMELYON_TUMOUR else area, name) for area, name in shapes)


def _imagescope_shapes(layer: Element) -> Iterator[Shape]:
    # A layer is named in one of three places, and "Description" is ImageScope's own attribute.
    attributes = [each.get(key, "") for each in layer.findall("Attributes/Attribute") for key in ("Value", "Name")]
    names = (text.strip() for text in (layer.get("Name", ""), *attributes) if text != "Description")
    name = next(filter(None, names), f"layer {layer.get('Id', '')}".strip())
    areas = {region: _imagescope_area(region) for region in layer.iter("Region")}
    holes = shapely.union_all([area for region, area in areas.items() if region.get("NegativeROA") == "1"])
    return (Shape(_without(area, holes), name) for region, area in areas.items() if region.get("NegativeROA") != "1")


def _imagescope_area(region: Element) -> shapely.Geometry | None:
    points, kind = _points(list(region.iter("Vertex"))), region.get("Type", _FREEHAND)
    if kind == _ELLIPSE and points:  # stored as corners of its box
        (low, high), angles = (np.min(points, 0), np.max(points, 0)), np.linspace(0, 2 * np.pi, 64, endpoint=False)
        return area_of(((low + high) / 2 + (high - low) / 2 * np.c_[np.cos(angles), np.sin(angles)]).tolist())
    return area_of(points) if kind in (_FREEHAND, _RECTANGLE) else None


def _points(elements: list[Element]) -> list[list[float]]:
    """Both programs write a decimal comma where the computer's language has one."""
    return [[float(element.attrib[axis].replace(",", ".")) for axis in "XY"] for element in elements]


def _without(area: shapely.Geometry | None, holes: shapely.Geometry) -> shapely.Geometry | None:
    return (area.difference(holes) or None) if area else None
