"""Each result is a table and a JSON record of how it was made."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

import napari_ttt
from napari_ttt.files import replacing
from napari_ttt.inference.prediction import Prediction
from napari_ttt.models.model import Model, Report
from napari_ttt.results.tables import BOX_COLUMNS, Record, numeric_rows, probability_columns, write_record, write_table
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

FORMAT_VERSION = 1
PREDICTION_FILES = ("predictions.csv", "run.json")


def describe_model(model: Model) -> Record:
    return {
        "format_version": FORMAT_VERSION,
        "versions": {"napari-ttt": napari_ttt.__version__, "torch": torch.__version__},
        "model": {
            "name": model.name,
            "sha256": model.fingerprint,
            "classes": model.classes,
            "adapted_by": model.config.adapted_by,
        },
    }


def describe_run(slide: Slide, model: Model, options: Record, region: Region | None = None) -> Record:
    return {
        **describe_model(model),
        "slide": {"name": slide.path.name, "width": slide.width, "height": slide.height, "mpp": slide.mpp},
        "region": describe_region(region),
        **options,
    }


def describe_region(region: Region | None) -> Record | None:
    return region.geometry.__geo_interface__ if region else None


def write_prediction(folder: Path, prediction: Prediction, run: Record, adaptation: Report | None = None) -> None:
    areas = dict(zip(prediction.classes, prediction.areas_mm2.tolist(), strict=True))
    record = {**run, "adaptation": asdict(adaptation) if adaptation else None, "area_mm2": areas}
    header = [*BOX_COLUMNS, *probability_columns(prediction.classes)]
    _write(folder, PREDICTION_FILES, header, numeric_rows(prediction.boxes, prediction.probabilities), record)


def write_marks(folder: Path, boxes: np.ndarray, labels: Sequence[int], run: Record) -> None:
    """Classes are numbered from 1, as in the legend, in the order that the record lists them."""
    _write(folder, ("marks.csv", "marks.json"), [*BOX_COLUMNS, "class"], np.c_[boxes, np.add(labels, 1)].tolist(), run)


def _write(folder: Path, names: tuple[str, str], header: list[str], rows: Iterable[list], record: Record) -> None:
    with replacing(folder, names) as draft:
        write_table(draft / names[0], header, rows)
        write_record(draft / names[1], record)
