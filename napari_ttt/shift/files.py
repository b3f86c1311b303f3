"""A slide's shift as files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_ttt.data.slide_patches import SlidePatches
from napari_ttt.files import replacing
from napari_ttt.records import Record, write_sealed_record
from napari_ttt.shift.likelihood import Likelihood
from napari_ttt.shift.measure import Shift
from napari_ttt.tables import BOX_COLUMNS, numeric_rows, write_table

SHIFT_FILES = ("shift.csv", "shift.json")
SHIFT_MAP_FILES = ("shift-map.csv", "shift-map.json")


def write_shift(folder: Path, shift: Shift, likelihood: Likelihood | None, run: Record) -> None:
    found = {
        "reference": shift.reference.name,
        "reference_sha256": shift.reference.digest,
        "dsm": shift.score,
        "layer": shift.layer,
        "verdict": shift.verdict,
        "ratio": shift.ratio,
        "adjusted_dsm": shift.adjusted_score,
        "dsm_by_layer": shift.score_by_layer,
        "pixelcnn_distance": likelihood.score if likelihood else None,
        "patches": len(shift.features),
    }
    rows = numeric_rows(np.arange(len(shift.distances))[:, None], shift.distances[:, None])
    with replacing(folder, SHIFT_FILES) as draft:
        write_table(draft / SHIFT_FILES[0], ["filter", "distance"], rows)
        write_sealed_record(draft / SHIFT_FILES[1], {**run, **found})


class ShiftMap(NamedTuple):
    patches: SlidePatches
    columns: dict[str, np.ndarray]  # "shift", "log_likelihood" or both
    reference: str
    reference_digest: str


def write_shift_map(folder: Path, found: ShiftMap, run: Record) -> None:
    rows = numeric_rows(found.patches.boxes, np.column_stack(list(found.columns.values())))
    record = {**run, "reference": found.reference, "reference_sha256": found.reference_digest}
    record["is_partial"] = any(np.isnan(values).any() for values in found.columns.values())
    with replacing(folder, SHIFT_MAP_FILES) as draft:
        write_table(draft / SHIFT_MAP_FILES[0], [*BOX_COLUMNS, *found.columns], rows)
        write_sealed_record(draft / SHIFT_MAP_FILES[1], record)
