"""Each result is a table and a JSON record of how it was made."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from napari_ttt.analysis.geojson import GEOJSON_FILE, write_geojson
from napari_ttt.files import replacing
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.prediction import Prediction
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.identity import describe_model
from napari_ttt.models.model import Model, Report
from napari_ttt.records import Record, write_record, write_sealed_record
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide, printable
from napari_ttt.tables import BOX_COLUMNS, numeric_rows, probability_columns, write_table

PREDICTION_FILES = ("predictions.csv", GEOJSON_FILE, "run.json")


def describe_run(slide: Slide, model: Model, options: Record, region: Region | None = None) -> Record:
    runtime = choose_runtime(options["device"], options["precision"])
    # A model that cannot be rounded safely runs in fp32, whatever was asked for.
    precision = engine_for(model.network, runtime).precision
    return {
        **describe_model(model),
        "slide": {
            "name": printable(slide.path.name),
            "scene": slide.scene,
            "scene_count": slide.scene_count,
            "width": slide.width,
            "height": slide.height,
            "mpp": slide.mpp,
            "mpp_xy": slide.mpp_xy,
            "mpp_source": slide.mpp_source,
            "icc": slide.icc,
            "reader": slide.reader.name,
            "fingerprint": slide.fingerprint,
            "tissue_edits": [
                {"region": describe_region(region), "is_tissue": is_tissue} for region, is_tissue in slide.tissue_edits
            ],
        },
        "region": describe_region(region),
        **options,
        "device": str(runtime.device),
        "precision": precision,
        "class_map_precision": precision,
    }


def describe_region(region: Region | None) -> Record | None:
    return region.geometry.__geo_interface__ if region else None


def write_prediction(
    folder: Path, prediction: Prediction, run: Record, adaptation: Report | None = None, geojson: Record | None = None
) -> None:
    """`geojson` is the keywords of `write_geojson`, where that is wanted too."""
    found = {
        "adaptation": asdict(adaptation) if adaptation else None,
        "patches": len(prediction.patches),
        "geojson": geojson,
        "area_mm2": dict(zip(prediction.classes, prediction.areas_mm2.tolist(), strict=True)),
        "inked_patches": prediction.inked_count,
        "missing_patches": prediction.missing_boxes.tolist(),
    }
    header = [*BOX_COLUMNS, *probability_columns(prediction.classes)]
    with replacing(folder, PREDICTION_FILES) as draft:
        write_table(draft / PREDICTION_FILES[0], header, numeric_rows(prediction.boxes, prediction.probabilities))
        if geojson is not None:
            write_geojson(draft / GEOJSON_FILE, prediction, **geojson)
        write_sealed_record(draft / PREDICTION_FILES[-1], {**run, **prediction.provenance, **found})


def write_marks(folder: Path, boxes: np.ndarray, labels: Sequence[int], run: Record) -> None:
    """Classes are numbered from 1, as in the legend, in the order that the record lists them."""
    with replacing(folder, ("marks.csv", "marks.json")) as draft:
        write_table(draft / "marks.csv", [*BOX_COLUMNS, "class"], np.c_[boxes, np.add(labels, 1)].tolist())
        write_record(draft / "marks.json", run)
