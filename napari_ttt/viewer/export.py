"""Saving what the viewer has computed, in the command line's formats."""

import itertools
from pathlib import Path

from napari_ttt.errors import Error
from napari_ttt.files import new_folder
from napari_ttt.viewer.state import Analysis


def export_analysis(analysis: Analysis, parent: Path) -> Path:
    """Write a new folder under `parent`, and return it."""
    from napari_ttt.inference.prediction import Prediction
    from napari_ttt.results import writers

    class_map = analysis.class_map if analysis.class_map and analysis.class_map.is_complete else None
    if class_map is None and not analysis.regions:
        raise Error("There is nothing to export yet: let the map finish, or select a region.")
    stem = analysis.slide.path.stem
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    folder = next(parent / name for name in names if not (parent / name).exists())
    run = (analysis.slide, analysis.model, analysis.options)
    with new_folder(folder) as draft:
        if class_map:
            probabilities = class_map.probabilities[tuple(class_map.patches.cells.T)]
            whole = Prediction(class_map.patches, analysis.model.classes, probabilities)
            writers.write_prediction(draft, whole, writers.describe_run(*run))
        for number, result in enumerate(analysis.regions, 1):
            place, record = draft / f"region-{number}", writers.describe_run(*run, result.region)
            writers.write_prediction(place, result.before, record)
            if result.after:
                writers.write_prediction(place / "adapted", result.after, record, result.report)
            if result.shift:
                writers.write_shift(place, result.shift, record)
            if result.sweep:
                writers.write_context(place, result.sweep, record)
    return folder
