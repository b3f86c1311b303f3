"""ASAP's XML. A shape's class is its group."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from napari_ttt.slides.annotations.areas import area_of, rectangle_of
from napari_ttt.slides.annotations.shapes import UNNAMED, LeftOut, Shape, shape_or_line
from napari_ttt.slides.annotations.xml import AreaMaker, area_maker, children, no_area, points_in

_TYPES: dict[str, AreaMaker] = {
    "polygon": area_of,
    "spline": area_of,
    "rectangle": rectangle_of,
    "dot": no_area,
    "pointset": no_area,
    "measurement": no_area,
}


def asap_shapes(root: Element) -> Iterator[Shape | LeftOut]:
    for listing in children(root, ["Annotations"], harmless=["AnnotationGroups"]):
        for annotation in children(listing, ["Annotation"]):
            yield _shape(annotation)


def _shape(annotation: Element) -> Shape | LeftOut:
    points = points_in(annotation, "Coordinates", ["Coordinate"])
    if len(points) == 0:
        return LeftOut.EMPTY
    make_area = area_maker(annotation.get("Type", "Polygon"), _TYPES)
    group = annotation.get("PartOfGroup", "").strip()
    return shape_or_line(make_area(points), UNNAMED if group in ("", "None") else group)
