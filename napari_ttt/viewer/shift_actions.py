"""What a user can do about the shift: choose its reference, map it, and simulate one."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from napari_ttt.errors import Error
from napari_ttt.viewer.jobs import Job
from napari_ttt.viewer.region_result import RegionResult, Simulation
from napari_ttt.viewer.state import Analysis, Measure
from napari_ttt.viewer.workspace import Workspace

if TYPE_CHECKING:
    from torch import Tensor

    from napari_ttt.data.collection import TissueSource
    from napari_ttt.models.pixelcnn import PixelCNN
    from napari_ttt.models.reference import Reference

_MAX_SIMULATED_PATCHES = 1024
_MAX_PICTURE_PX = 4096


def choose_reference(workspace: Workspace, source: TissueSource | None, name: str | None = None) -> None:
    """None goes back to the model's profile."""

    def read(job: Job, analysis: Analysis) -> None:
        from napari_ttt.data.collection import collect
        from napari_ttt.shift.likelihood import referred_to
        from napari_ttt.shift.reference import resolve_reference

        model, runtime = analysis.model, analysis.runtime
        reference = resolve_reference(source, model, runtime, analysis.stride, analysis.tissue_only, job.progress)
        pixelcnn = model.pixelcnn and referred_to(
            None if source is None else collect(source, model.config, analysis.stride, analysis.tissue_only).patches,
            model.pixelcnn,
            runtime,
            job.progress,
        )
        job.post(use, analysis, replace(reference, name=name or reference.name), pixelcnn)

    def use(analysis: Analysis, reference: Reference, pixelcnn: PixelCNN | None) -> None:
        from napari_ttt.shift.maps import require_enough

        workspace.jobs.cancel("map", "region")
        workspace.end_simulation()
        analysis.reference, analysis.pixelcnn, analysis.shift_map = reference, pixelcnn, None
        for result in analysis.regions:
            result.shift = result.likelihood = None
            result.errors.pop("shift", None)
        with workspace.action():
            try:
                if workspace.state.display.measure is Measure.SHIFT:
                    require_enough(reference)
            except Error:
                workspace.show(measure=None)
                raise
            finally:
                workspace.catch_up()

    with workspace.action():
        workspace.jobs.start("reference", "Reading the reference", partial(read, analysis=workspace.require_analysis()))


def show_measure(workspace: Workspace, measure: Measure) -> None:
    from napari_ttt.shift.maps import require_enough

    with workspace.action():
        analysis = workspace.require_analysis()
        if measure is Measure.SHIFT:
            require_enough(analysis.require_reference())
        else:
            analysis.require_pixelcnn()
        workspace.end_simulation()
        workspace.show(measure=measure, probability_of=None)
        workspace.start_maps()


def simulate_shift(workspace: Workspace, name: str, severity: float) -> None:
    with workspace.action():
        analysis, result = workspace.require_analysis(), workspace.require_result()
        if workspace.state.pending:
            raise Error("The new region is still being classified: try again in a moment.")
        if len(result.before.patches) > _MAX_SIMULATED_PATCHES:
            raise Error(f"A simulation takes up to {_MAX_SIMULATED_PATCHES:,} patches: select a smaller region.")
        show = partial(setattr, workspace.state, "simulation")
        workspace.jobs.start(
            "what-if", "Simulating", lambda job: job.post(show, _simulated(job, analysis, result, name, severity))
        )
        workspace.show(topic="shift", measure=None)


def _simulated(job: Job, analysis: Analysis, result: RegionResult, name: str, severity: float) -> Simulation:
    from napari_ttt.data.patches import LoadedPatches
    from napari_ttt.data.reading import load_pixels
    from napari_ttt.shift.likelihood import likelihood_of, recoloured_for
    from napari_ttt.shift.measure import compare
    from napari_ttt.shift.sampling import classify_and_survey
    from napari_ttt.tasks.shifts import simulate

    model, runtime, patches = analysis.model, analysis.runtime, result.before.patches
    shifted = LoadedPatches(simulate(load_pixels(patches, runtime.device, job.progress), name, severity), patches)
    probabilities, seen = classify_and_survey(shifted, model.network, runtime, job.progress)
    seen = replace(seen, independent_count=min(patches.independent_count, len(seen.strata)))
    return Simulation(
        name,
        severity,
        replace(result.before, probabilities=probabilities.reshape(-1, len(model.classes))),
        compare(seen, analysis.reference, model) if analysis.reference else None,
        likelihood_of(recoloured_for(model, shifted), analysis.pixelcnn, runtime, job.progress)
        if analysis.pixelcnn
        else None,
        *_mosaic(shifted.pixels, patches.cells, analysis.stride),
    )


def _mosaic(pixels: Tensor, cells: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The middle of each patch in its cell, so that the picture is what the model saw."""
    from torchvision.transforms.v2.functional import center_crop, resize

    first = cells.min(0)
    rows, columns = cells.max(0) - first + 1
    side = int(max(1, min(stride, _MAX_PICTURE_PX // max(rows, columns))))
    picture = np.zeros((rows, side, columns, side, 4), np.uint8)
    for patch, (row, column) in zip(pixels.cpu(), cells - first, strict=True):
        opaque = np.pad(patch, ((0, 1), (0, 0), (0, 0)), constant_values=255)
        picture[row, :, column] = resize(center_crop(patch.new_tensor(opaque), [stride]), [side]).permute(1, 2, 0)
    return picture.reshape(rows * side, columns * side, 4), first, side
