"""ImageScope's XML, and that of HALO and the other programs that copy its layers of regions."""

import re
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

import shapely

from napari_ttt.slides.annotations.areas import area_of, cut_out, ellipse_of, rectangle_of, surrounds
from napari_ttt.slides.annotations.exclusions import EXCLUSION
from napari_ttt.slides.annotations.shapes import UNNAMED, LeftOut, Shape, shape_or_line
from napari_ttt.slides.annotations.strokes import Stroke, join_strokes
from napari_ttt.slides.annotations.xml import AreaMaker, area_maker, children, no_area, points_in

# ImageScope numbers its types, and the others name them.
_TYPES: dict[str, AreaMaker] = {
    **dict.fromkeys(("0", "polygon", "area"), area_of),
    **dict.fromkeys(("1", "rectangle"), rectangle_of),
    **dict.fromkeys(("2", "ellipse"), ellipse_of),
    **dict.fromkeys(("3", "arrow", "4", "ruler", "5", "pin", "point", "points", "line", "polyline"), no_area),
}
_NEGATIVE = {"0": False, "false": False, "1": True, "true": True}
_DEFAULT_LAYER_NAME = re.compile(r"layer \d+", re.IGNORECASE)


def imagescope_shapes(root: Element) -> Iterator[Shape | LeftOut]:
    for number, layer in enumerate(children(root, ["Annotation"]), 1):
        yield from _layer_shapes(layer, number)


def _layer_shapes(layer: Element, number: int) -> Iterator[Shape | LeftOut]:
    regions = _regions_in(layer)
    given_name = _layer_name(layer)
    default_name = _first([layer.get("Name", ""), f"layer {layer.get('Id', number)}"])
    positive = _drawn((each for each in regions if not _is_negative(each)), given_name)
    negative = _drawn(filter(_is_negative, regions), given_name)
    yield from (each for each in (*positive, *negative) if isinstance(each, LeftOut))

    shapes = [each for each in positive if isinstance(each, Shape)]
    holes = [each.geometry for each in negative if isinstance(each, Shape)]
    if not shapes:  # then its negative regions can only be meant for the other layers
        yield from (Shape(hole, EXCLUSION) for hole in holes)
        return
    areas = [shape.geometry for shape in shapes]
    for shape, area in zip(shapes, cut_out(areas, holes, surrounds), strict=True):
        yield LeftOut.EXCLUDED if area.is_empty else Shape(area, shape.name or default_name)
    if holes:
        used_holes, _ = shapely.STRtree(areas).query(holes, "intersects")
        yield from [LeftOut.STRAY_HOLE] * (len(holes) - len(set(used_holes)))


def _regions_in(layer: Element) -> list[Element]:
    if layer.find("Regions") is None:
        return children(layer, ["Region"], harmless=["Attributes", "Plots"])
    without_points = [each.tag for each in layer if each.find(".//*[@X]") is None]
    listings = children(layer, ["Regions"], harmless=["Plots", *without_points])
    return [region for each in listings for region in children(each, ["Region"], harmless=["RegionAttributeHeaders"])]


def _drawn(regions: Iterable[Element], layer_name: str) -> list[Shape | LeftOut]:
    """In the file's order. A shape's name is empty where neither it nor its layer has one."""
    by_place: dict[int, Shape | LeftOut] = {}
    strokes = []
    for place, region in enumerate(regions):
        points = points_in(region, "Vertices", ["Vertex", "V"])
        # Beside a GeoShape, Type is the number of a class.
        make_area = area_maker(region.get("GeoShape") or region.get("Type", "0"), _TYPES)
        name = layer_name or _region_name(region)
        if len(points) == 0:
            by_place[place] = LeftOut.EMPTY
        elif make_area is area_of:
            strokes.append(Stroke(points, name, place))
        else:
            by_place[place] = shape_or_line(make_area(points), name)
    for points, name, place in join_strokes(strokes):
        by_place[place] = shape_or_line(area_of(points), name)
    return [by_place[place] for place in sorted(by_place)]


def _is_negative(region: Element) -> bool:
    flag = region.get("NegativeROA") or "0"
    if flag.lower() not in _NEGATIVE:
        raise ValueError(f"it has a region whose NegativeROA is {flag!r}")
    return _NEGATIVE[flag.lower()]


def _layer_name(layer: Element) -> str:
    """Empty where it has only the names that the program gave it."""
    attributes = [each.get(key, "") for each in layer.findall("Attributes/Attribute") for key in ("Value", "Name")]
    names = [layer.get("Name", ""), *attributes]
    return _first([name for name in names if name != "Description" and not _DEFAULT_LAYER_NAME.fullmatch(name)])


def _region_name(region: Element) -> str:
    values = [each.get("Value", "") for each in region.findall("Attributes/Attribute")]
    name = _first([*values, region.get("Text", "")])
    return UNNAMED if name == "null" else name  # as QuPath's scripts print a missing class


def _first(names: Sequence[str]) -> str:
    return next((name.strip() for name in names if name.strip()), "")
