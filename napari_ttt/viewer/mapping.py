"""The jobs that go over the whole slide. They run off the UI thread, and change the state only through `job.post`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_ttt.errors import Error
from napari_ttt.progress import ProgressUpdate
from napari_ttt.viewer.jobs import Job
from napari_ttt.viewer.slide_maps import ClassMap, ValueMap
from napari_ttt.viewer.state import Analysis, Measure, State

if TYPE_CHECKING:
    from napari_ttt.data.slide_patches import SlidePatches

# The middle of the view and its size, each as (x, y) in level-0 pixels.
View = tuple[np.ndarray, np.ndarray]


class Pace(NamedTuple):
    view: Callable[[], View]
    should_wait: Callable[[], bool]


def unfinished_lanes(state: State) -> list[str]:
    """The jobs that the class map, and the map on show, still need."""
    analysis, measure = state.analysis, state.display.measure
    if analysis is None:
        return []
    wanted: list[tuple[str, ClassMap | ValueMap | None]] = [("map", analysis.class_map)]
    if measure:
        wanted.append(("map" if measure is Measure.SHIFT else "likelihood", analysis.value_map(measure)))
    lanes = [lane for lane, each in wanted if not (each and each.is_complete)]
    if state.display.shows_tissue and analysis.tissue_kinds is None:
        lanes.append("tissue")
    return lanes


def fill_in(lane: str, job: Job, analysis: Analysis, pace: Pace) -> None:
    from napari_ttt.data.workers import in_background

    work_by_lane = {"tissue": _map_tissue, "map": _map_slide, "likelihood": _map_likelihood}
    with in_background():
        work_by_lane[lane](job, analysis, pace)


def _map_tissue(job: Job, analysis: Analysis, pace: Pace) -> None:
    from napari_ttt.data.slide_patches import judge_grid

    job.post(setattr, analysis, "tissue_kinds", judge_grid(analysis.slide, analysis.model.config, analysis.grid))


def _map_slide(job: Job, analysis: Analysis, pace: Pace) -> None:
    """Fill in what is left of the class map and, from the same pass, of the shift map."""
    from napari_ttt.data.reading import require_intact
    from napari_ttt.inference.int8_engine import engine_for_map
    from napari_ttt.inference.prediction import constant_note
    from napari_ttt.shift.maps import Novelty

    network, class_map, shift_map, novelty = analysis.model.network, analysis.class_map, analysis.shift_map, None
    if class_map is None:
        class_map = ClassMap(analysis.select(None), len(analysis.model.classes))
        job.post(setattr, analysis, "class_map", class_map)
    patches, is_classified = class_map.patches, class_map.is_reached.copy()
    with suppress(Error):  # it is raised again if the user asks for the shift map
        novelty = Novelty(analysis.require_reference(), network)
    if novelty and shift_map is None:
        job.post(setattr, analysis, "shift_map", shift_map := ValueMap(patches))
    elif shift_map and shift_map.is_complete:  # as read from a file, perhaps with other patches
        shift_map = None
    is_reached = is_classified & shift_map.is_reached if shift_map else is_classified
    order, done = partial(_nearest_first, job, pace, patches, is_reached), int(is_reached.sum())
    engine = engine_for_map(network, analysis.runtime, patches, job.progress)
    job.post(setattr, analysis, "map_runtime", replace(analysis.runtime, precision=engine.precision))
    job.post(setattr, class_map, "precision", engine.precision)
    for indices, outputs in engine.stream(patches, network.layers, order):
        if not is_classified[indices[0]]:
            job.post(class_map.add, indices, outputs)
        if novelty and shift_map:
            job.post(shift_map.add, indices, novelty(outputs.features))
        job.progress(ProgressUpdate("Mapping", done := done + len(indices), len(patches)))
    require_intact(done)
    job.wait_for_updates()
    job.post(setattr, class_map, "note", constant_note(class_map.probabilities[class_map.labels >= 0]))
    for each in filter(None, (class_map, shift_map)):
        job.post(setattr, each, "is_complete", True)


def _map_likelihood(job: Job, analysis: Analysis, pace: Pace) -> None:
    from napari_ttt.shift.crops import CropScorer
    from napari_ttt.shift.likelihood import recoloured_for

    scorer, values = CropScorer(analysis.model.require_pixelcnn().network, analysis.runtime), analysis.likelihood_map
    if values is None:
        job.post(setattr, analysis, "likelihood_map", values := ValueMap(analysis.select(None)))
    patches, done = values.patches, int(values.is_reached.sum())
    order = partial(_nearest_first, job, pace, patches, values.is_reached.copy())
    for indices, part in scorer.stream(recoloured_for(analysis.model, patches), order):
        job.post(values.add, indices, part)
        job.progress(ProgressUpdate("Mapping the likelihood", done := done + len(indices), len(patches)))
    job.post(setattr, values, "is_complete", True)


def _nearest_first(
    job: Job, pace: Pace, patches: SlidePatches, is_reached: np.ndarray, chunks: list[np.ndarray]
) -> Iterator[np.ndarray]:
    """The chunks that are left, always going on from the middle of the current view."""
    chunks = [chunk[~is_reached[chunk]] for chunk in chunks if not is_reached[chunk].all()]
    x, y = np.array([patches.grid.centres(patches.cells[chunk]).mean(0) for chunk in chunks]).reshape(-1, 2).T
    for _ in chunks:
        while pace.should_wait():
            job.check()
            time.sleep(0.05)
        middle, size = pace.view()
        nearest = np.maximum(abs(x - middle[0]) / size[0], abs(y - middle[1]) / size[1]).argmin()
        x[nearest] = np.inf
        yield chunks[nearest]
