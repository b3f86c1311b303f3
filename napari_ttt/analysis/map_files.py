"""A class map as files: a table, a record of how it was made, and perhaps tiles for QuPath."""

from dataclasses import asdict
from pathlib import Path

from napari_ttt.analysis.geojson import GEOJSON_FILE, write_geojson
from napari_ttt.files import replacing
from napari_ttt.inference.patch_map import PatchMap
from napari_ttt.models.history import Report
from napari_ttt.records import Record, write_sealed_record
from napari_ttt.tables import BOX_COLUMNS, USUAL_DIGITS, numeric_rows, probability_columns, write_table

PREDICTION_FILES = ("predictions.csv", GEOJSON_FILE, "run.json")


def write_class_map(
    folder: Path,
    class_map: PatchMap,
    run: Record,
    adaptation: Report | None = None,
    geojson: Record | None = None,
    digits: int = USUAL_DIGITS,
) -> None:
    """`geojson` is the keywords of `write_geojson`, where that is wanted too."""
    found = {
        "adaptation": asdict(adaptation) if adaptation else None,
        "patches": len(class_map.patches),
        "geojson": geojson,
        "area_mm2": dict(zip(class_map.classes, class_map.areas_mm2.tolist(), strict=True)),
        "inked_patches": class_map.inked_count,
        "missing_patches": class_map.missing_boxes.tolist(),
    }
    table, tiles, record = PREDICTION_FILES
    header = [*BOX_COLUMNS, *probability_columns(class_map.classes)]
    with replacing(folder, PREDICTION_FILES) as draft:
        write_table(draft / table, header, numeric_rows(class_map.boxes, class_map.probabilities, digits))
        if geojson is not None:
            write_geojson(draft / tiles, class_map, **geojson)
        write_sealed_record(draft / record, {**run, **class_map.provenance, **found})
