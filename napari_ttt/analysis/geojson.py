"""A class map as tiles that QuPath imports."""

import json
import uuid
from pathlib import Path

import numpy as np

from napari_ttt.analysis.colours import class_colours
from napari_ttt.inference.prediction import Prediction
from napari_ttt.tables import probability_columns

GEOJSON_FILE = "predictions.geojson"


def write_geojson(path: Path, prediction: Prediction, *, cropped: bool = True) -> None:
    """A tile is the cell that its patch paints, so none overlap. QuPath counts from the scanned part's corner."""
    patches, grid = prediction.patches, prediction.patches.grid.painted
    corners = grid.cell_boxes(patches.painted_cells)[:, :2] - (patches.slide.bounds[:2] if cropped else 0)
    ring = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * grid.stride_px
    names, colours = probability_columns(prediction.classes), class_colours(len(prediction.classes)).tolist()
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for number, (corner, values) in enumerate(zip(corners, prediction.probabilities, strict=True)):
            label = values.argmax()
            feature = {
                "type": "Feature",
                "id": str(uuid.uuid4()),
                "geometry": {"type": "Polygon", "coordinates": [(corner + ring).tolist()]},
                "properties": {
                    "objectType": "tile",
                    "classification": {"name": prediction.classes[label], "color": colours[label]},
                    "measurements": dict(zip(names, values.astype(float).round(5).tolist(), strict=True)),
                },
            }
            file.write(f"{',' if number else ''}\n{json.dumps(feature)}")
        file.write("\n]}\n")
