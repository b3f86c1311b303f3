"""Saving what the viewer has computed, in the command line's formats."""

import itertools
from pathlib import Path

import numpy as np

from napari_ttt.errors import Error
from napari_ttt.files import new_folder
from napari_ttt.viewer.state import Analysis


def export_analysis(analysis: Analysis, parent: Path) -> Path:
    """Write a new folder under `parent`, and return it."""
    from napari_ttt.results import writers
    from napari_ttt.results.context import write_context
    from napari_ttt.results.shift import write_shift, write_shift_map

    class_map = analysis.class_map if analysis.class_map and analysis.class_map.is_complete else None
    if class_map is None and not analysis.regions:
        raise Error("There is nothing to export yet: let the map finish, or select a region.")
    stem = analysis.slide.path.stem
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    folder = next(parent / name for name in names if not (parent / name).exists())
    run = (analysis.slide, analysis.model, analysis.options)
    with new_folder(folder) as draft:
        if class_map:
            whole = class_map.as_prediction(analysis.model.classes)
            writers.write_prediction(draft, whole, writers.describe_run(*run))
            maps = {"shift": analysis.shift_map, "log_likelihood": analysis.likelihood_map}
            if columns := {name: each.by_patch for name, each in maps.items() if each and each.is_complete}:
                write_shift_map(draft, whole.boxes, columns)
        for number, result in enumerate(analysis.regions, 1):
            place, record = draft / f"region-{number}", writers.describe_run(*run, result.region)
            writers.write_prediction(place, result.before, record)
            for order, attempt in enumerate(result.attempts, 1):
                fitted = {**record, "adapted_on": writers.describe_region(attempt.recipe.region)}
                writers.write_prediction(place / f"adapted-{order}", attempt.after, fitted, attempt.report)
            if result.shift:
                write_shift(place, result.shift, result.likelihood, record)
            if sweeps := [each.sweep for each in analysis.sweepings(result) if each.sweep.is_done.any()]:
                write_context(place, sweeps[0].beside(*sweeps[1:]), [None] * len(sweeps), record)
        if analysis.marks:
            boxes = analysis.grid.boxes(np.array(list(analysis.marks)))
            writers.write_marks(draft, boxes, list(analysis.marks.values()), writers.describe_run(*run))
    return folder
