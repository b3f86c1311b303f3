"""QuPath's GeoJSON, in all the shapes that its versions write."""

from collections.abc import Iterator
from typing import Any

import shapely

from napari_ttt.slides.annotations.shapes import UNNAMED, Shape, area_of

_WITHOUT_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")


def geojson_shapes(node: Any, name: str = UNNAMED) -> Iterator[Shape]:
    """Of a collection, a bare list, one feature or a bare geometry."""
    if isinstance(node, list):
        for each in node:
            yield from geojson_shapes(each, name)
        return
    kind = node["type"]
    if kind == "FeatureCollection":
        yield from geojson_shapes(node["features"])
    elif kind == "Feature":
        properties = node.get("properties") or {}
        if node.get("geometry"):
            yield from geojson_shapes(node["geometry"], _class_name(properties))
        yield from geojson_shapes(properties.get("childObjects") or node.get("childObjects") or [])
    elif kind == "GeometryCollection":
        yield from geojson_shapes(node["geometries"], name)
    elif kind in ("Polygon", "MultiPolygon"):
        polygons = [node["coordinates"]] if kind == "Polygon" else node["coordinates"]
        parts = [area for rings in polygons if rings and (area := area_of(rings[0], rings[1:]))]
        yield Shape(shapely.union_all(parts) if parts else None, name)
    elif kind in _WITHOUT_AREA:
        yield Shape(None, name)
    else:
        raise ValueError(f"{kind!r} is no GeoJSON type")


def _class_name(properties: dict[str, Any]) -> str:
    found = properties.get("classification")
    if isinstance(found, dict):
        found = found.get("name") or ": ".join(found.get("names", ()))
    names = (found, *(properties.get(key) for key in ("class", "label", "name")))
    return next((text for name in names if name is not None and (text := str(name).strip())), UNNAMED)
