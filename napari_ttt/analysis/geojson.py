"""A class map as tiles that QuPath imports."""

import json
import uuid
from pathlib import Path

import numpy as np

from napari_ttt.analysis.colours import class_colours
from napari_ttt.inference.patch_map import PatchMap
from napari_ttt.tables import probability_columns

GEOJSON_FILE = "predictions.geojson"


def write_geojson(path: Path, class_map: PatchMap, *, cropped: bool = True) -> None:
    """A tile is the cell that its patch paints, so none overlap. QuPath counts from the scanned part's corner."""
    patches = class_map.patches
    grid = patches.grid.painted
    corners = grid.cell_boxes(patches.painted_cells)[:, :2] - (patches.slide.bounds[:2] if cropped else 0)
    ring = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * grid.stride_px
    names = probability_columns(class_map.classes)
    colours = class_colours(len(class_map.classes)).tolist()
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for number, (corner, values, label) in enumerate(
            zip(corners, class_map.probabilities, class_map.labels, strict=True)
        ):
            feature = {
                "type": "Feature",
                "id": str(uuid.uuid4()),
                "geometry": {"type": "Polygon", "coordinates": [(corner + ring).tolist()]},
                "properties": {
                    "objectType": "tile",
                    "classification": {"name": class_map.classes[label], "color": colours[label]},
                    "measurements": dict(zip(names, values.astype(float).round(5).tolist(), strict=True)),
                },
            }
            file.write(f"{',' if number else ''}\n{json.dumps(feature)}")
        file.write("\n]}\n")
