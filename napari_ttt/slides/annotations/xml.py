"""What ASAP's XML and that of ImageScope and HALO have in common."""

from collections.abc import Callable, Iterable, Mapping
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from napari_ttt.slides.annotations.areas import as_points

# From a shape's points to its area. None is for points and lines.
AreaMaker = Callable[[np.ndarray], shapely.Geometry | None]


def no_area(points: np.ndarray) -> None:
    return None


def area_maker(kind: str, known: Mapping[str, AreaMaker]) -> AreaMaker:
    if kind.strip().lower() not in known:
        raise ValueError(f"it has a shape of the unknown type {kind!r}")
    return known[kind.strip().lower()]


def children(parent: Element, wanted: Iterable[str], harmless: Iterable[str] = ()) -> list[Element]:
    """The `wanted` ones. Any others must be `harmless`, since they might hold shapes."""
    found = []
    for child in parent:
        if child.tag in wanted:
            found.append(child)
        elif child.tag not in harmless:
            raise ValueError(f"it has the unknown element <{child.tag}> in <{parent.tag}>")
    return found


def points_in(shape: Element, list_tag: str, point_tags: Iterable[str]) -> np.ndarray:
    """(n, 2), in the order that they were drawn."""
    lists = shape.findall(list_tag)
    if len(lists) != 1:
        raise ValueError(f"one <{shape.tag}> has {len(lists)} lists of <{list_tag}>")
    points = sorted(children(lists[0], point_tags), key=lambda point: float(point.get("Order", 0)))
    # These programs write a decimal comma where the computer's language has one.
    return as_points([[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in points])
