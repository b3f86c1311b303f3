"""How regions, annotations and bytes are written in JSON. Outlines are WKB, which is exact and quick."""

import base64
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import shapely
from pydantic import BaseModel, PlainSerializer, PlainValidator

from napari_ttt.slides.annotations.shapes import Annotations, Cell, Detection, LeftOut, Shape
from napari_ttt.slides.region import Region

_SHAPE_TYPES = {each.__name__: each for each in (Shape, Detection, Cell)}


def _read_geometries(outlines: Sequence[str]) -> np.ndarray:
    try:
        geometries = shapely.from_wkb(np.array(outlines, object))
    except (shapely.errors.ShapelyError, TypeError) as error:
        raise ValueError("it is no shape") from error
    if not np.isfinite(shapely.area(geometries)).all():
        raise ValueError("it has no area")
    return geometries


class _AnnotationsRecord(BaseModel):
    file_name: str
    shapes: list[tuple[str, str, str]]  # each one's type, name and outline
    without_area: int
    off_the_slide: int
    also_left_out: dict[LeftOut, int]

    @classmethod
    def write(cls, annotations: Annotations) -> dict[str, Any]:
        outlines = shapely.to_wkb(np.array([shape.geometry for shape in annotations.shapes], object), hex=True)
        shapes = [
            (type(shape).__name__, shape.name, each) for shape, each in zip(annotations.shapes, outlines, strict=True)
        ]
        return {name: getattr(annotations, name) for name in cls.model_fields} | {"shapes": shapes}

    @classmethod
    def read(cls, value: object) -> Annotations:
        stored = cls.model_validate(value)
        geometries = _read_geometries([outline for _, _, outline in stored.shapes])
        shapes = [
            _SHAPE_TYPES.get(type_name, Shape)(geometry, name)
            for (type_name, name, _), geometry in zip(stored.shapes, geometries, strict=True)
        ]
        return Annotations(stored.file_name, shapes, stored.without_area, stored.off_the_slide, stored.also_left_out)


StoredRegion = Annotated[
    Region,
    PlainValidator(lambda outline: Region(_read_geometries([outline])[0])),
    PlainSerializer(lambda region: region.geometry.wkb_hex),
]
StoredAnnotations = Annotated[
    Annotations, PlainValidator(_AnnotationsRecord.read), PlainSerializer(_AnnotationsRecord.write)
]
StoredBytes = Annotated[
    bytes,
    PlainValidator(lambda text: base64.b64decode(str(text), validate=True)),
    PlainSerializer(lambda content: base64.b64encode(content).decode()),
]
