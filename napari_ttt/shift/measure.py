"""Measuring a region's shift from the model's profile, or from another slide."""

from dataclasses import dataclass, field

import numpy as np

from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.inference.arguments import check_arguments
from napari_ttt.inference.engine import Outputs, engine_for
from napari_ttt.inference.patches import Patches, select_patches
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, silent
from napari_ttt.shift.dsm import wasserstein_per_filter
from napari_ttt.shift.verdict import MIN_PATCHES, Sample, Verdict, shift_ratio, telling_layers, verdict_for
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

_MAX_PATCHES = 1000  # as in the paper
_HEADLINES = {
    "none": "No shift found.",
    "mild": "Mild shift.",
    "strong": "Strong shift.",
    "too-few-patches": "Too few patches to judge the shift.",
}


@dataclass(frozen=True, eq=False)
class Shift:
    layer: str
    ratio: float | None  # the class-matched distance over the most that unshifted regions show
    distances: np.ndarray = field(repr=False)  # (filters,)
    features: np.ndarray = field(repr=False)  # (patches, filters)
    source_features: np.ndarray = field(repr=False)

    @property
    def score(self) -> float:
        """The paper's DSM."""
        return float(self.distances.mean())

    @property
    def verdict(self) -> Verdict:
        return verdict_for(self.ratio)

    @property
    def headline(self) -> str:
        return _HEADLINES[self.verdict]

    @property
    def explanation(self) -> str:
        if self.ratio is None:
            return f"A verdict takes the area of at least {MIN_PATCHES} whole patches."
        text = f"Allowing for size and class mix, it is {self.ratio:.1f}× the usual limit of source tissue."
        return text if self.verdict == "none" else f"{text} Unfamiliar tissue does this too; adapting cannot fix that."


@explaining_out_of_memory()
def measure_shift(
    slide: Slide,
    model: Model,
    region: Region | None = None,
    *,
    reference: Slide | None = None,
    layer: str | None = None,
    stride: int | None = None,
    tissue_only: bool = True,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
) -> Shift:
    """Compare the region with `reference`, by default the model's profile, at `layer`, by default the last."""
    check_arguments(slide, model, region)
    if not (reference is None or isinstance(reference, Slide)):
        raise Error("The reference must be a slide from open_slide, or None for the model's profile.")
    patches = select_patches(slide, model.config, region, stride, tissue_only)
    source = select_patches(reference, model.config, None, stride, tissue_only) if reference else None
    runtime = choose_runtime(device, precision)
    return measure_patches(patches, model, runtime, source, layer, progress)


def measure_patches(
    patches: Patches,
    model: Model,
    runtime: Runtime,
    reference: Patches | None = None,
    layer: str | None = None,
    progress: Progress = silent,
) -> Shift:
    stages = model.network.layers
    layer = layer or stages[-1]
    if layer not in stages:
        raise Error(f"{model.name} has no layer {layer!r}: choose from {', '.join(stages)}.")
    telling, independent = telling_layers(model.network), patches.independent_count

    def look_at(tissue: Patches) -> Outputs:
        sample = tissue.subset(tissue.sample_indices(_MAX_PATCHES, seed=0))
        return engine_for(model.network, runtime).classify(sample, (layer, *telling), progress)

    if reference is None:
        profile = model.require_profile("Measuring the shift")
        source, slides = Sample(profile.features, profile.kinds), profile.slides
    else:
        known = look_at(reference)
        source, slides = Sample(known.features, known.kinds), np.zeros(len(known.kinds))
    seen, ratio = look_at(patches), None
    if min(independent, len(slides)) >= MIN_PATCHES:
        region = Sample({name: seen.features[name] for name in telling}, seen.kinds)
        ratio = shift_ratio(source, slides, region, independent)
    theirs, ours = source.features[layer], seen.features[layer]
    return Shift(layer, ratio, wasserstein_per_filter(theirs, ours), ours, theirs)
