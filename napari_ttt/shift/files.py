"""A slide's shift as files."""

from pathlib import Path

import numpy as np

from napari_ttt.files import replacing
from napari_ttt.inference.patch_map import PatchMap
from napari_ttt.records import Record, write_sealed_record
from napari_ttt.shift.likelihood import Likelihood
from napari_ttt.shift.measure import Shift
from napari_ttt.tables import BOX_COLUMNS, USUAL_DIGITS, numeric_rows, write_table

SHIFT_FILES = ("shift.csv", "shift.json")
SHIFT_MAP_FILES = ("shift-map.csv", "shift-map.json")


def write_shift(folder: Path, shift: Shift, likelihood: Likelihood | None, run: Record) -> None:
    found = {
        "reference": shift.reference_name,
        "reference_sha256": shift.reference_digest,
        "dsm": shift.score,
        "layer": shift.layer,
        "verdict": shift.verdict,
        "ratio": shift.ratio,
        "adjusted_dsm": shift.adjusted_score,
        "dsm_by_layer": shift.score_by_layer,
        "pixelcnn_distance": likelihood.score if likelihood else None,
        "patches": shift.patch_count,
    }
    table, record = SHIFT_FILES
    filters = np.arange(len(shift.distances))
    with replacing(folder, SHIFT_FILES) as draft:
        write_table(draft / table, ["filter", "distance"], numeric_rows(filters[:, None], shift.distances[:, None]))
        write_sealed_record(draft / record, {**run, **found})


def write_score_map(folder: Path, scores: PatchMap, run: Record, digits: int = USUAL_DIGITS) -> None:
    """`run` names the reference too. Every score of a patch goes in the one table."""
    found = {
        "is_partial": len(scores.missing_boxes) > 0,
        "inked_patches": scores.inked_count,
        "missing_patches": scores.missing_boxes.tolist(),
    }
    table, record = SHIFT_MAP_FILES
    rows = numeric_rows(scores.boxes, np.column_stack(list(scores.columns.values())), digits)
    with replacing(folder, SHIFT_MAP_FILES) as draft:
        write_table(draft / table, [*BOX_COLUMNS, *scores.columns], rows)
        write_sealed_record(draft / record, {**run, **scores.provenance, **found})
