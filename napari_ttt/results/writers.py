"""Each result is a table and a JSON record of how it was made."""

from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np

import napari_ttt
from napari_ttt.files import replacing
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.prediction import Prediction
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.model import Model, Report
from napari_ttt.results.geojson import GEOJSON_FILE, write_geojson
from napari_ttt.results.tables import (
    BOX_COLUMNS,
    FORMAT_VERSION,
    Record,
    numeric_rows,
    probability_columns,
    write_record,
    write_sealed_record,
    write_table,
)
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide, printable

PREDICTION_FILES = ("predictions.csv", GEOJSON_FILE, "run.json")
_LIBRARIES = ("torch", "timm", "openslide-python", "tifffile")


def describe_model(model: Model) -> Record:
    return {
        "format_version": FORMAT_VERSION,
        "versions": {"napari-ttt": napari_ttt.__version__, **{name: version(name) for name in _LIBRARIES}},
        "model": {
            "name": model.name,
            "sha256": model.fingerprint,
            "profile_sha256": model.profile_fingerprint,
            "classes": model.classes,
            "adapted_by": model.config.adapted_by,
        },
    }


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
