"""Each result is a table and a JSON record of how it was made."""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

import napari_ttt
from napari_ttt.context.sweep import ContextSweep
from napari_ttt.files import replacing
from napari_ttt.inference.prediction import Prediction
from napari_ttt.models.model import Model, Report
from napari_ttt.shift.measure import Shift
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

FORMAT_VERSION = 1
PREDICTION_FILES = ("predictions.csv", "run.json")
SHIFT_FILES = ("shift.csv", "shift.json")
CONTEXT_FILES = ("context.csv", "context.json")
_BOX_COLUMNS = ["minx", "miny", "width", "height"]
Record = dict[str, Any]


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
    header = [*_BOX_COLUMNS, *_probability_columns(prediction.classes)]
    _write(folder, PREDICTION_FILES, header, _rows(prediction.boxes, prediction.probabilities), record)


def write_shift(folder: Path, shift: Shift, run: Record) -> None:
    found = {
        "dsm": shift.score,
        "layer": shift.layer,
        "verdict": shift.verdict,
        "patches": len(shift.features),
    }
    rows = _rows(np.arange(len(shift.distances))[:, None], shift.distances[:, None])
    _write(folder, SHIFT_FILES, ["filter", "distance"], rows, {**run, **found})


def write_context(folder: Path, sweep: ContextSweep, run: Record) -> None:
    rows = (
        row
        for size, probabilities in zip(sweep.context_px, sweep.probabilities, strict=True)
        for row in _rows(np.c_[sweep.boxes, np.full(len(probabilities), size)], probabilities)
    )
    found = {"centre_px": sweep.centre_px, "patches_by_changes": np.bincount(sweep.changes).tolist()}
    header = [*_BOX_COLUMNS, "context_px", *_probability_columns(sweep.classes)]
    _write(folder, CONTEXT_FILES, header, rows, {**run, **found})


def write_marks(folder: Path, boxes: np.ndarray, labels: Sequence[int], run: Record) -> None:
    """Classes are numbered from 1, as in the legend, in the order that the record lists them."""
    _write(folder, ("marks.csv", "marks.json"), [*_BOX_COLUMNS, "class"], np.c_[boxes, np.add(labels, 1)].tolist(), run)


def _probability_columns(classes: Sequence[str]) -> list[str]:
    return [f"prob_{name}" for name in classes]  # the prefix also keeps a spreadsheet from running a name


def _rows(whole: np.ndarray, fractional: np.ndarray) -> Iterable[list]:
    return (
        [*left.tolist(), *map("{:.6g}".format, right.tolist())] for left, right in zip(whole, fractional, strict=True)
    )


def _write(folder: Path, names: tuple[str, str], header: list[str], rows: Iterable[list], record: Record) -> None:
    with replacing(folder, names) as draft:
        with (draft / names[0]).open("w", encoding="utf-8", newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow(header)
            table.writerows(rows)
        (draft / names[1]).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
