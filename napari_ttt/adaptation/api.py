"""Adapting a model to slides."""

import os
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from napari_ttt.adaptation.method import Method, Target
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.data.slide_patches import select_patches
from napari_ttt.errors import Error, explaining_invalid, explaining_out_of_memory, option_name
from napari_ttt.inference.arguments import check_arguments
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.history import AdaptationStep, Report
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, silent
from napari_ttt.slides.cohort import list_slides
from napari_ttt.slides.cohort_opening import Opening
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

SlideSource = Slide | str | os.PathLike[str]


@explaining_out_of_memory()
def adapt(
    slide: SlideSource | Iterable[SlideSource],
    model: Model,
    region: Region | None = None,
    method: str = "auto",
    seed: int = 0,
    *,
    stride: int | None = None,
    tissue_only: bool = True,
    mpp: float | None = None,
    missing_mpp: float | None = None,
    scene: int | None = None,
    icc: bool = False,
    allow_coarse: bool = False,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Model:
    """Adapt a model to a region, or to the whole of one or several slides. No labels are needed.

    Parameters
    ----------
    slide : Slide, str, path, or a list of those
        A path is that of a slide, a folder of slides or a CSV list of them. Slides count equally, in any order.
    model : Model
        It is not changed. It may be adapted already, unless this method would undo an earlier one.
    region : Region, optional
        A part of the one slide. By default, all of it.
    method : str
        "auto", "ttt-simclr", "ttt-rsp", "ttt++", "adabn", "tent", "memo", "histogram", "reinhard", "macenko" or
        "cyclegan".
    seed : int
        It chooses the sample of patches, and their augmentations.
    stride : int, optional
        The step between patches, in the model's pixels.
    tissue_only : bool
        Whether to leave out glass.
    mpp, missing_mpp : float, optional
        For slides given by path: the µm per pixel in the place of what they record, or of just those that record none.
    scene : int, optional
        For slides given by path: which of a file's scenes to take, counted from 1. By default, all.
    icc, allow_coarse : bool
        For slides given by path, as in `open_slide`.
    device, precision : str, optional
        As in `predict`.
    progress : callable, optional
        It is called with `(stage, done, total, loss)`. Raise from it to cancel.
    **settings
        The method's own, such as `steps` or `scope`.

    Returns
    -------
    Model
        A new model that shares every part that the method left alone. Its `report` says what was done, or why the
        method declined.

    Examples
    --------
    >>> adapted = ttt.adapt(slide, model, region, "adabn", prior=16)
    >>> print(adapted.report)
    Took the batch-norm statistics from 9 patches.
    >>> ttt.predict(slide, adapted, region).probabilities.shape
    (9, 8)
    """
    chosen = configure(method, settings)
    if not isinstance(seed, Integral) or seed < 0:
        raise Error(f"A seed of {seed} cannot be used: give a whole number, 0 or more.")
    runtime = choose_runtime(device, precision)

    given = list(slide) if isinstance(slide, Iterable) and not isinstance(slide, str) else [slide]
    paths = [Path(each).expanduser() for each in given if isinstance(each, str | os.PathLike)]
    open_slides: list[Any] = [each for each in given if not isinstance(each, str | os.PathLike)]
    opening = Opening(mpp, missing_mpp, icc, scene, allow_coarse, mpp_option=option_name("mpp"))
    opened_here = _open_each_once(paths, opening)
    slides = [*open_slides, *opened_here]
    for each in slides:
        check_arguments(each, model, region)
    if len(slides) == 0 or (len(slides) > 1 and region is not None):
        raise Error("Give one slide, with or without a region, or several slides and no region.")

    sources = [select_patches(each, model.config, region, stride, tissue_only) for each in slides]
    if region is not None and chosen.looks_at_slide:
        sources = [select_patches(slides[0], model.config, None, stride, tissue_only)]
    # Whoever passes an open slide hears of its ink from `predict`.
    for patches in sources[len(open_slides) :]:
        patches.log_ink()
    return apply_method(chosen, Target(model, sources, runtime, int(seed), progress))


def _open_each_once(paths: list[Path], opening: Opening) -> list[Slide]:
    """A slide that is given twice, or also through a link, must not count double."""
    listed = {(each.path.resolve(), each.scene): each for each in list_slides(paths, opening.scene)}
    return [opening.among(len(listed)).open(each) for each in listed.values()]


def configure(method: str, settings: dict[str, Any]) -> Method:
    if method not in METHODS:
        raise Error(f"There is no method {method!r}: choose from {', '.join(METHODS)}.")
    known = METHODS[method].model_fields
    for name in settings:
        if name not in known:
            raise Error(f"{method} has no setting {name!r}: its settings are {', '.join(known)}.")
    with explaining_invalid(f"These settings of {method}"):
        return METHODS[method](**settings)


def apply_method(method: Method, target: Target) -> Model:
    model = target.model
    with target.runtime.exclusive:
        outcome = method.run(target)
        if outcome.network is not None:
            model = model.after_method(method.name, outcome.network.cpu().requires_grad_(False))
    declined = outcome.network is None
    report = Report(method.name, method.model_dump(), target.seed, outcome.summary, declined, outcome.losses)
    step = AdaptationStep(replace(report, settings=method.public_settings()), slide_count=len(target.sources))
    return replace(model, report=report, history=(*model.history, step))
