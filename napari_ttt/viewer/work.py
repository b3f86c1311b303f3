"""What the viewer's jobs do. These run off the UI thread, and change the state only through `job.post`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import napari_ttt as ttt
from napari_ttt.errors import explaining_out_of_memory
from napari_ttt.progress import Step
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide
from napari_ttt.viewer.jobs import Job, sentence_for
from napari_ttt.viewer.state import Analysis, Attempt, ClassMap, Recipe, RegionResult

if TYPE_CHECKING:
    from napari_ttt.models.model import Model

PARTS = ("shift", "adapt", "context")
# A sweep costs 33 maps, so a larger region waits to be asked.
UNASKED_SWEEP_PATCHES = 256
GALLERY_PATCHES, THUMBNAIL_PX = 100, 64
# The middle of the view and its size, each as (x, y) in level-0 pixels.
View = tuple[np.ndarray, np.ndarray]


def load_model(job: Job, source: str, device: str | None, precision: str | None, loaded: Callable[..., None]) -> None:
    import napari_ttt.adaptation.methods  # noqa: F401  (the Adapt dock lists them, and must not wait)
    from napari_ttt.inference.runtime import choose_runtime

    job.post(loaded, source, ttt.load_model(source), choose_runtime(device, precision))


def map_slide(job: Job, analysis: Analysis, view: Callable[[], View], should_wait: Callable[[], bool]) -> None:
    """Fill in the class map, or what is left of it, always going on from the middle of the current view."""
    from napari_ttt.inference.engine import engine_for
    from napari_ttt.inference.patches import select_patches

    class_map = analysis.class_map
    if class_map is None:
        patches = select_patches(analysis.slide, analysis.model.config, None, analysis.stride, analysis.tissue_only)
        class_map = ClassMap(patches, len(analysis.model.classes))
        job.post(setattr, analysis, "class_map", class_map)
    patches, done = class_map.patches, int(class_map.counts.sum())

    def nearest_first(chunks: list[np.ndarray]) -> Iterator[np.ndarray]:
        chunks = [chunk for chunk in chunks if not class_map.has(chunk[0])]
        x, y = np.array([analysis.grid.centres(patches.cells[chunk]).mean(0) for chunk in chunks]).reshape(-1, 2).T
        for _ in chunks:
            while should_wait():
                job.check()
                time.sleep(0.05)
            middle, size = view()
            nearest = np.maximum(abs(x - middle[0]) / size[0], abs(y - middle[1]) / size[1]).argmin()
            x[nearest] = np.inf
            yield chunks[nearest]

    for indices, outputs in engine_for(analysis.model.network, analysis.runtime).stream(patches, order=nearest_first):
        job.post(class_map.add, indices, outputs.probabilities)
        done += len(indices)
        job.progress(Step("Mapping", done, len(patches)))


def examine_new_region(
    job: Job, analysis: Analysis, region: Region, point: Sequence[float], recipe: Recipe, found: Callable[..., None]
) -> None:
    class_map = analysis.class_map
    if class_map and class_map.is_complete and region == whole_slide(analysis.slide):
        before = class_map.as_prediction(analysis.model.classes)
    else:
        before = ttt.predict(analysis.slide, analysis.model, region, **analysis.options, progress=job.progress)
    focus = np.linalg.norm(analysis.grid.centres(before.patches.cells) - point, axis=1).argmin()
    result = RegionResult(region, before, int(focus))
    job.post(found, result)
    examine(job, analysis, result, missing_parts(result), recipe)


def whole_slide(slide: Slide) -> Region:
    return Region.box(0, 0, slide.width, slide.height)


def missing_parts(result: RegionResult) -> list[str]:
    skips_sweep = len(result.before.patches) > UNASKED_SWEEP_PATCHES
    is_done = {"shift": result.shift, "adapt": result.was_adapted, "context": result.sweep or skips_sweep}
    return [part for part in PARTS if not is_done[part] and part not in result.errors]


def examine(job: Job, analysis: Analysis, result: RegionResult, parts: Sequence[str], recipe: Recipe) -> None:
    """A part that fails says so in its own dock, and the others still run."""
    where = (analysis.slide, analysis.model, result.region)
    options = {**analysis.options, "progress": job.progress}
    for part in parts:
        try:
            with explaining_out_of_memory():
                if part == "shift":
                    job.post(setattr, result, "shift", ttt.measure_shift(*where, **options))
                elif part == "context":
                    job.post(setattr, result, "sweep", ttt.ablate_context(*where, **options))
                else:
                    job.post(result.add, _attempt(job, analysis, result, recipe))
        except Exception as error:
            job.check()  # a failure after cancelling is of no interest
            job.post(result.errors.update, {part: sentence_for(error)})


def save_adapted_model(job: Job, analysis: Analysis, recipe: Recipe, folder: Path, saved: Callable[[], None]) -> None:
    from napari_ttt.results.adapted_model import save_adapted

    save_adapted(_adapted_model(job, analysis, recipe), analysis.model, 1, folder)
    job.post(saved)


def _attempt(job: Job, analysis: Analysis, result: RegionResult, recipe: Recipe) -> Attempt:
    import torch

    from napari_ttt.inference.engine import load_pixels

    adapted, before = _adapted_model(job, analysis, recipe), result.before
    assert adapted.report is not None
    after = before
    if not adapted.report.declined:
        after = ttt.predict(analysis.slide, adapted, result.region, **analysis.options, progress=job.progress)
    changed = np.random.default_rng(0).permutation(np.flatnonzero(before.labels != after.labels))
    thumbnails = np.empty((0, THUMBNAIL_PX, THUMBNAIL_PX, 3), np.uint8)
    if len(changed):
        shown = replace(before.patches.subset(changed[:GALLERY_PATCHES]), side_px=THUMBNAIL_PX)
        thumbnails = load_pixels(shown, torch.device("cpu"), job.progress).permute(0, 2, 3, 1).contiguous().numpy()
    return Attempt(recipe, adapted.report, after, adapted.network.colour, changed, thumbnails)


def _adapted_model(job: Job, analysis: Analysis, recipe: Recipe) -> Model:
    """A method that looks at the whole slide gives the same model for every click, so the last one is kept."""
    from napari_ttt.adaptation.api import configure

    method = configure(recipe.method, recipe.settings)
    region, last = None if method.looks_at_slide else recipe.region, analysis.last_adapted
    if last and last[0] == (method, region):
        return last[1]
    keywords = {**recipe.settings, **analysis.options, "progress": job.progress}
    adapted = ttt.adapt(analysis.slide, analysis.model, region, recipe.method, **keywords)
    job.post(setattr, analysis, "last_adapted", ((method, region), adapted))
    return adapted
