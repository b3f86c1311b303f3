"""Measuring a region's shift from the model's profile, or from other tissue."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from napari_ttt.data.collection import TissueSource
from napari_ttt.data.patches import Patches
from napari_ttt.data.slide_patches import select_patches
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.inference.arguments import check_arguments
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.models.model import Model
from napari_ttt.models.reference import FeatureSample, Reference
from napari_ttt.progress import Progress, silent
from napari_ttt.shift.dsm import wasserstein_per_filter
from napari_ttt.shift.reference import resolve_reference
from napari_ttt.shift.sampling import classify_and_survey, sample_of
from napari_ttt.shift.verdict import (
    MIN_PATCHES,
    Verdict,
    adjusted_dsm,
    compare_with_null,
    stain_sensitive_layers,
    verdict_for,
)
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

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
    adjusted_score: float | None  # the last stage's DSM, less what size and class mix explain
    null_distribution: np.ndarray = field(repr=False)
    distances_by_layer: dict[str, np.ndarray] = field(repr=False)
    seen: FeatureSample = field(repr=False)
    reference: Reference = field(repr=False)

    def at(self, layer: str) -> Self:
        return replace(self, layer=layer)

    @property
    def features(self) -> np.ndarray:
        """(patches, filters)."""
        return self.seen.features[self.layer]

    @property
    def source_features(self) -> np.ndarray:
        return self.reference.features[self.layer]

    @property
    def distances(self) -> np.ndarray:
        """(filters,)."""
        return self.distances_by_layer[self.layer]

    @cached_property
    def score_by_layer(self) -> dict[str, float]:
        return {layer: float(distances.mean()) for layer, distances in self.distances_by_layer.items()}

    @property
    def score(self) -> float:
        """The paper's DSM."""
        return self.score_by_layer[self.layer]

    @property
    def verdict(self) -> Verdict:
        return verdict_for(self.ratio)

    @property
    def headline(self) -> str:
        return _HEADLINES[self.verdict]

    @property
    def summary(self) -> str:
        return f"{self.headline} DSM {self.score:.3g} at {self.layer}."

    @property
    def explanation(self) -> str:
        if self.ratio is None:
            return f"A verdict takes the area of {MIN_PATCHES} whole patches, here and in the reference."
        text = f"{self.ratio:.1f}× the usual limit for this size and class mix."
        return text if self.verdict == "none" else f"{text} It may be unfamiliar tissue, which adapting cannot fix."


@explaining_out_of_memory()
def measure_shift(
    slide: Slide,
    model: Model,
    region: Region | None = None,
    *,
    reference: Reference | TissueSource | None = None,
    layer: str | None = None,
    stride: int | None = None,
    tissue_only: bool = True,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
) -> Shift:
    """Compare the region with `reference`, by default the model's profile, at `layer`, by default the last stage."""
    check_arguments(slide, model, region)
    runtime = choose_runtime(device, precision)
    patches = select_patches(slide, model.config, region, stride, tissue_only)
    patches.log_ink()
    known = resolve_reference(reference, model, runtime, stride, tissue_only, progress, [layer] if layer else [])
    return measure_patches(patches, model, runtime, known, layer, progress)


def measure_patches(
    patches: Patches,
    model: Model,
    runtime: Runtime,
    reference: Reference,
    layer: str | None = None,
    progress: Progress = silent,
) -> Shift:
    if layer and layer not in reference.features:
        model.network.also_watching([layer])  # says so if there is no such layer at all
        raise Error(
            f"The profile of {model.name} holds {', '.join(reference.features)} and not {layer}: "
            f"give a reference, or add it with napari-ttt profile --layers {layer}."
        )
    _, seen = classify_and_survey(sample_of(patches), model.network, runtime, progress, [layer] if layer else [])
    shift = compare(seen, reference, model)
    return shift.at(layer) if layer else shift


def compare(seen: FeatureSample, reference: Reference, model: Model) -> Shift:
    last = model.network.layers[-1]
    distances = {
        name: wasserstein_per_filter(reference.features[name], values) for name, values in seen.features.items()
    }
    if min(seen.independent_count, reference.independent_count) < MIN_PATCHES:
        return Shift(last, None, None, np.empty(0), distances, seen, reference)
    # Unshifted regions are drawn from the reference itself, and so lack its own sampling error. Fewer make up for it.
    # The last term, found by simulation, matters only for a reference of a few dozen patches.
    own_error = 1 / reference.independent_count + 1 / len(reference.strata) + 16 / reference.independent_count**2
    count = max(1, round(1 / (1 / seen.independent_count + own_error)))
    seen_as_fewer = replace(seen, independent_count=count)
    early = seen_as_fewer.at_layers(stain_sensitive_layers(model.network))
    ratio, unshifted = compare_with_null(reference, reference.slides, early)
    adjusted = adjusted_dsm(reference, reference.slides, seen_as_fewer, last, ratio)
    # The margin is for one area of one class. Over several classes, such differences average out.
    limit = reference.margin ** (np.bincount(seen.labels).max() / len(seen.strata))
    return Shift(last, float(ratio / limit), adjusted, unshifted / limit, distances, seen, reference)
