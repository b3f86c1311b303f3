"""Adapting a model to slides."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any

from napari_ttt.adaptation.method import Method, Target
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.data.slide_patches import select_patches
from napari_ttt.errors import Error, explaining_invalid, explaining_out_of_memory
from napari_ttt.inference.arguments import check_arguments
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.colour import ColourMap
from napari_ttt.models.model import Model, Report
from napari_ttt.models.translator import Generator
from napari_ttt.progress import Progress, silent
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide


@explaining_out_of_memory()
def adapt(
    slide: Slide | Iterable[Slide],
    model: Model,
    region: Region | None = None,
    method: str = "auto",
    seed: int = 0,
    *,
    stride: int | None = None,
    tissue_only: bool = True,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Model:
    """A new model, adapted to the region, or to the whole of each of several slides."""
    chosen = configure(method, settings)
    slides = list(slide) if isinstance(slide, Iterable) else [slide]
    for each in slides:
        check_arguments(each, model, region)
    if len(slides) == 0 or (len(slides) > 1 and region is not None):
        raise Error("Give one slide, with or without a region, or several slides and no region.")
    if not isinstance(seed, Integral) or seed < 0:
        raise Error(f"A seed of {seed} cannot be used: give a whole number, 0 or more.")
    sources = [select_patches(each, model.config, region, stride, tissue_only) for each in slides]
    if region is not None and chosen.looks_at_slide:
        sources = [select_patches(slides[0], model.config, None, stride, tissue_only)]
    return apply_method(chosen, Target(model, sources, choose_runtime(device, precision), int(seed), progress))


def configure(method: str, settings: dict[str, Any]) -> Method:
    if method not in METHODS:
        raise Error(f"There is no method {method!r}: choose from {', '.join(METHODS)}.")
    known = METHODS[method].model_fields
    for name in settings.keys() - known.keys():
        raise Error(f"{method} has no setting {name!r}: its settings are {', '.join(known)}.")
    with explaining_invalid(f"These settings of {method}"):
        return METHODS[method](**settings)


def apply_method(method: Method, target: Target) -> Model:
    with target.runtime.exclusive:
        outcome = method.run(target)
        network = target.model.network if outcome.network is None else outcome.network.cpu().requires_grad_(False)
    declined = outcome.network is None
    report = Report(method.name, method.model_dump(), target.seed, outcome.summary, declined, outcome.losses)
    methods = target.model.config.adapted_by + (() if declined else (method.name,))
    added = {
        "adapted_by": methods,
        "has_colour_map": isinstance(network.colour, ColourMap),
        "has_translator": isinstance(network.colour, Generator),
        "patch_step": network.patch_step,
        "spares_blank_patches": network.spares_blank_patches,
    }
    return replace(target.model, config=target.model.config.model_copy(update=added), network=network, report=report)
