"""The job that answers a click, part by part. It runs off the UI thread, and changes the state through `job.post`."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

import napari_ttt as ttt
from napari_ttt.errors import explaining_out_of_memory
from napari_ttt.progress import ProgressUpdate
from napari_ttt.viewer.jobs import Job, sentence_for
from napari_ttt.viewer.region_result import Attempt, Probe, Recipe, RegionResult, Request, Sweeping
from napari_ttt.viewer.state import Analysis

if TYPE_CHECKING:
    from napari_ttt.context.stability import Stability
    from napari_ttt.context.sweep import ContextSweep
    from napari_ttt.data.slide_patches import SlidePatches
    from napari_ttt.inference.patch_map import PatchMap
    from napari_ttt.models.model import Model, Report

# In the order of work. What the open tab shows goes first.
_PARTS = {
    "adapt": ("shift", "adapt", "likelihood", "recoloured", "probe", "context", "versus"),
    "shift": ("shift", "likelihood", "adapt", "recoloured", "probe", "context", "versus"),
    "context": ("probe", "context", "shift", "adapt", "versus", "likelihood", "recoloured"),
}
GALLERY_PATCHES, THUMBNAIL_PX = 100, 64


def missing_parts(analysis: Analysis, result: RegionResult, topic: str = "adapt") -> list[str]:
    settings, sweeping, other = analysis.context, result.sweeping, result.versus
    is_swept = sweeping is not None and sweeping.settings == settings.border and sweeping.is_finished
    rival = analysis.rival_for(result)
    is_done = {
        "shift": result.shift,
        "adapt": result.was_adapted,
        "likelihood": analysis.model.pixelcnn is None or result.likelihood,
        "recoloured": analysis.pixelcnn is None
        or "adapt" in result.errors
        or (result.was_adapted and not (result.attempt and result.attempt.lacks_likelihood)),
        "probe": result.probe and (result.probe.index, result.probe.settings) == (result.focus, settings.border),
        "context": is_swept or not result.wants_sweep,
        "versus": not result.wants_sweep
        or (rival is None and (settings.versus is None or result.was_adapted))
        or (other and other.settings == (settings.border, rival) and other.is_finished),
    }
    return [part for part in _PARTS[topic] if not is_done[part] and part not in result.errors]


def examine_new_region(job: Job, analysis: Analysis, request: Request, topic: str, found: Callable[..., None]) -> None:
    from napari_ttt.shift.sampling import predict_and_survey

    (region, point, recipe), class_map = request, analysis.class_map
    if class_map and class_map.is_complete and region == analysis.whole_slide:
        before, seen = (
            class_map.as_prediction(analysis.model.classes),
            None if class_map.stored or class_map.precision == "int8" else class_map.survey.seen(),
        )
    else:
        before, seen = predict_and_survey(analysis.select(region), analysis.model, analysis.runtime, job.progress)
    focus = np.linalg.norm(analysis.grid.centres(before.patches.cells) - point, axis=1).argmin()
    result = RegionResult(region, before, seen, int(focus))
    job.post(found, result)
    examine(job, analysis, result, missing_parts(analysis, result, topic), recipe)


def examine(job: Job, analysis: Analysis, result: RegionResult, parts: Sequence[str], recipe: Recipe) -> None:
    """A part that fails says so in its own dock, and the others still run."""
    for part in parts:
        try:
            with explaining_out_of_memory():
                if part == "adapt":
                    job.post(result.add, _attempt(job, analysis, result, recipe))
                else:
                    _WORK[part](job, analysis, result)
        except Exception as error:
            job.check()  # a failure after cancelling is of no interest
            job.post(result.errors.update, {part: sentence_for(error)})


def adapted_model(job: Job, analysis: Analysis, recipe: Recipe) -> Model:
    """A method that looks at the whole slide gives the same model for every click, so the last few are kept."""
    if (adapted := analysis.adapted.get(key := recipe.key)) is None:
        keywords = {**recipe.settings, **analysis.options, "progress": job.progress}
        adapted = ttt.adapt(analysis.slide, analysis.model, key.region, recipe.method, recipe.seed, **keywords)
    job.post(analysis.adapted.__setitem__, key, adapted)
    return adapted


def _thumbnails(job: Job, patches: SlidePatches, indices: np.ndarray) -> np.ndarray:
    import torch

    from napari_ttt.data.reading import load_pixels
    from napari_ttt.data.slide_patches import resize

    if len(indices) == 0:
        return np.empty((0, THUMBNAIL_PX, THUMBNAIL_PX, 3), np.uint8)
    shown = patches.subset(indices[:GALLERY_PATCHES])
    if not patches.is_remembered:  # they are read afresh anyway
        shown = replace(shown, side_px=THUMBNAIL_PX)
    pixels = resize(load_pixels(shown, torch.device("cpu"), job.progress), THUMBNAIL_PX)
    return pixels.permute(0, 2, 3, 1).contiguous().numpy()


def attempt_from(job: Job, recipe: Recipe, report: Report, before: PatchMap, after: PatchMap) -> Attempt:
    changed = np.random.default_rng(0).permutation(
        np.flatnonzero(before.by_patch.argmax(1) != after.by_patch.argmax(1))
    )
    return Attempt(recipe, report, after, None, None, changed, _thumbnails(job, before.patches, changed))


def _attempt(job: Job, analysis: Analysis, result: RegionResult, recipe: Recipe) -> Attempt:
    from napari_ttt.shift.sampling import predict_and_survey

    if earlier := next((each for each in result.attempts if each.seen and each.recipe.key == recipe.key), None):
        return earlier
    adapted, before = adapted_model(job, analysis, recipe), result.before
    assert adapted.report is not None
    after, seen = before, None
    if not adapted.report.declined:
        after, seen = predict_and_survey(before.patches, adapted, analysis.runtime, job.progress)
    return replace(attempt_from(job, recipe, adapted.report, before, after), seen=seen, colour=adapted.network.colour)


def _measure_shift(job: Job, analysis: Analysis, result: RegionResult) -> None:
    from napari_ttt.shift.measure import compare
    from napari_ttt.shift.sampling import classify_and_survey, sample_of

    reference, seen = analysis.require_reference(), result.seen
    if seen is None:
        _, seen = classify_and_survey(
            sample_of(result.before.patches), analysis.model.network, analysis.runtime, job.progress
        )
        job.post(setattr, result, "seen", seen)
    job.post(setattr, result, "shift", compare(seen, reference, analysis.model))


def _measure_likelihood(job: Job, analysis: Analysis, result: RegionResult) -> None:
    from napari_ttt.shift.likelihood import likelihood_of, recoloured_for

    patches = recoloured_for(analysis.model, result.before.patches)
    likelihood = likelihood_of(patches, analysis.require_pixelcnn(), analysis.runtime, job.progress)
    job.post(setattr, result, "likelihood", likelihood)


def _measure_recoloured(job: Job, analysis: Analysis, result: RegionResult) -> None:
    from napari_ttt.data.recoloured import Recoloured
    from napari_ttt.shift.likelihood import likelihood_of

    job.wait_for_updates()  # the adaptation may be among them
    if analysis.pixelcnn and (attempt := result.attempt) and attempt.lacks_likelihood:
        patches = Recoloured.by(attempt.colour, result.before.patches)
        job.post(
            setattr, attempt, "likelihood", likelihood_of(patches, analysis.pixelcnn, analysis.runtime, job.progress)
        )


def _probe(job: Job, analysis: Analysis, result: RegionResult) -> None:
    import torch

    from napari_ttt.context.sweep import ContextSweep
    from napari_ttt.data.patches import LoadedPatches
    from napari_ttt.data.reading import load_pixels

    index, border = result.focus, analysis.context.border
    pixels = load_pixels(result.before.patches.subset(np.array([index])), torch.device("cpu"))
    sweep = ContextSweep.empty(LoadedPatches(pixels), analysis.model, *border).run(analysis.runtime, job.progress)
    job.post(setattr, result, "probe", Probe(index, border, sweep, sweep.borders.filmstrip(pixels[0])))


def _sweep(job: Job, analysis: Analysis, result: RegionResult) -> None:
    from napari_ttt.context.sweep import ContextSweep

    sweeping, border = result.sweeping, analysis.context.border
    if sweeping is None or sweeping.settings != border:
        sweeping = Sweeping(border, ContextSweep.empty(result.before.patches, analysis.model, *border))
        job.post(setattr, result, "sweeping", sweeping)
    _run(job, analysis, sweeping, result.before.patches)


def _sweep_rival(job: Job, analysis: Analysis, result: RegionResult) -> None:
    from napari_ttt.context.sweep import ContextSweep, companion

    job.wait_for_updates()  # the adaptation may be among them
    sweeping, border, rival = result.versus, analysis.context.border, analysis.rival_for(result)
    if rival is None:
        return
    if sweeping is None or sweeping.settings != (border, rival):
        model = adapted_model(job, analysis, rival.recipe) if isinstance(rival, Attempt) else rival
        first = ContextSweep.empty(result.before.patches, analysis.model, *border)
        job.post(setattr, result, "versus", sweeping := Sweeping((border, rival), companion(first, model)))
    _run(job, analysis, sweeping, result.before.patches)


def _run(job: Job, analysis: Analysis, sweeping: Sweeping, patches: SlidePatches) -> None:
    sweep, next_update = sweeping.sweep, 0.0

    def progress(step: ProgressUpdate) -> None:
        nonlocal next_update
        job.progress(step)
        if (start := time.monotonic()) > next_update:
            job.post(setattr, sweeping, "stability", sweep.stability)
            next_update = start + 0.4 + 20 * (time.monotonic() - start)  # counting takes a twentieth at most

    job.post(sweeping.finish, *finish_sweep(job, sweep.run(analysis.runtime, progress), patches))


def finish_sweep(job: Job, sweep: ContextSweep, patches: SlidePatches) -> tuple[Stability, np.ndarray, np.ndarray]:
    stability = sweep.stability
    swinging = stability.most_swinging(GALLERY_PATCHES)
    return stability, swinging, _thumbnails(job, patches, swinging)


_WORK = {
    "shift": _measure_shift,
    "likelihood": _measure_likelihood,
    "recoloured": _measure_recoloured,
    "probe": _probe,
    "context": _sweep,
    "versus": _sweep_rival,
}
