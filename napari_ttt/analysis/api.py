"""What a click gives, without a screen."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from napari_ttt.analysis.analysis import Analysis
from napari_ttt.analysis.basis import Basis
from napari_ttt.analysis.choices import Part
from napari_ttt.analysis.references import choose_reference
from napari_ttt.analysis.region_steps import recipe_for
from napari_ttt.analysis.steps import Run, Step
from napari_ttt.analysis.work import Selection, Trials, Work
from napari_ttt.context.border import Borders
from napari_ttt.data.collection import TissueSource
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.inference.arguments import check_arguments, check_seed
from napari_ttt.inference.prediction import log_notes
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, silent
from napari_ttt.slides.annotations.shapes import Annotations
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

# The other parts are pictures for the viewer.
_PARTS = (Part.CLASSES, Part.ADAPTATION, Part.SHIFT, Part.LIKELIHOOD, Part.RECOLOURED_LIKELIHOOD, Part.SWEEP)


@explaining_out_of_memory()
def analyse(
    slide: Slide,
    model: Model,
    region: Region | None = None,
    method: str = "auto",
    seed: int = 0,
    *,
    reference: TissueSource | None = None,
    annotations: Annotations | None = None,
    class_map: Mapping[str, str | None] | None = None,
    centre: int | None = None,
    fill: str = "black",
    stride: int | None = None,
    tissue_only: bool = True,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Analysis:
    """Do all that a click does: classify the region, adapt to it, measure its shift and sweep its context.

    Parameters
    ----------
    slide, model, region
        As for `predict`. Of a region of over 256 patches, the context of 128 is swept.
    method, seed, **settings
        As for `adapt`.
    reference : optional
        As for `measure_shift`. With neither a reference nor a profile, the shift is None.
    annotations : Annotations, optional
        From `read_annotations`. A report scores the maps against them.
    class_map : dict, optional
        The model's class, or None, for each of their names that matches none.
    centre, fill
        As for `ablate_context`.
    stride, tissue_only, device, precision, progress
        As for `predict`.

    Returns
    -------
    Analysis
        With `.before`, `.after`, `.report`, `.shift`, `.likelihood`, `.sweep` and `.save(folder)`.
        `.after` is None where the method declined.

    Examples
    --------
    >>> results = ttt.analyse(slide, model, region, "reinhard", centre=140)
    >>> results.report.method, results.after.probabilities.shape, results.sweep.probabilities.shape
    ('reinhard', (9, 8), (6, 9, 8))
    """
    check_arguments(slide, model, region)
    check_seed(seed)
    runtime = choose_runtime(device, precision)
    basis = Basis.of(slide, model, stride, tissue_only)
    Borders.of(model.config, centre, fill)  # fails now, and not after the work
    recipe = recipe_for(method, settings, region, int(seed))
    work = _annotated(Work().with_tissue_edits(slide.tissue_edits), model, annotations, class_map)
    if reference is not None:
        work = replace(work, reference=choose_reference(reference, None, basis, model, runtime, progress))
    selection = Selection.of(region or basis.whole_slide)
    analysis = Analysis(basis, work).selecting(selection).with_trials(selection.region, Trials().showing(recipe))
    analysis = analysis.with_choices(centre_px=None if centre is None else int(centre), fill=fill)

    def deliver(step: Step, result: object) -> None:
        nonlocal analysis
        analysis = analysis.with_result(step, result)

    run = Run(model, runtime, {}, deliver, progress)
    has_reference = reference is not None or model.profile is not None
    for part in _PARTS:
        step = analysis.region_of(selection).steps(model).get(part)
        if step and (has_reference or part is not Part.SHIFT):
            run.need(step)
    log_notes(analysis.region_of(selection).class_map)
    return analysis.released()


def _annotated(
    work: Work, model: Model, annotations: Annotations | None, class_map: Mapping[str, str | None] | None
) -> Work:
    if annotations is None:
        if class_map:
            raise Error("class_map= names the classes of annotations: give annotations= too.")
        return work
    if not isinstance(annotations, Annotations):
        raise Error(f"The annotations cannot be a {type(annotations).__name__}: pass read_annotations(path, slide).")
    annotations.painter(model.classes, class_map)  # a misspelt class fails now
    return work.with_annotations(annotations).with_class_map(model.classes, class_map or {})
