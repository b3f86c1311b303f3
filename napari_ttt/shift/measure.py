"""Measuring a region's shift from the model's profile, or from other tissue."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from napari_ttt.data.collection import TissueSource
from napari_ttt.data.patches import Patches
from napari_ttt.data.slide_patches import select_patches
from napari_ttt.errors import Error, explaining_out_of_memory, option_with
from napari_ttt.inference.arguments import check_arguments
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.models.model import Model
from napari_ttt.models.reference import FeatureSample, Reference
from napari_ttt.progress import Progress, silent
from napari_ttt.shift.dsm import wasserstein_per_filter
from napari_ttt.shift.reference import resolve_reference
from napari_ttt.shift.sampling import sample_features, sample_of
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
    """How far some tissue is from a reference.

    Attributes
    ----------
    verdict : str
        "none", "mild", "strong" or "too-few-patches".
    score : float
        The Domain Shift Metric (DSM) at `layer`. `score_by_layer` has it at every stage.
    ratio : float or None
        The class-matched distance, over the most that unshifted regions show.
    adjusted_score : float or None
        The last stage's DSM, less what size and class mix explain.
    distances : (filters,) array
    features, source_features : (patches, filters) array
    """

    layer: str
    ratio: float | None
    adjusted_score: float | None
    score_by_layer: dict[str, float] = field(repr=False)
    reference_name: str
    reference_digest: str = field(repr=False)
    patch_count: int
    # The files of a command hold only the distances at `layer`, and none of the rest.
    distances_by_layer: dict[str, np.ndarray] = field(repr=False)
    null_distribution: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)  # of the ratio
    sample: FeatureSample | None = field(default=None, repr=False)
    reference: Reference | None = field(default=None, repr=False, compare=False)  # its digest stands for it

    def at(self, layer: str) -> Self:
        return replace(self, layer=layer)

    @property
    def is_complete(self) -> bool:
        return self.sample is not None and self.reference is not None

    def require_evidence(self) -> tuple[FeatureSample, Reference]:
        if self.sample is None or self.reference is None:
            raise Error("These results were saved without their features: call measure_shift for those.")
        return self.sample, self.reference

    @property
    def features(self) -> np.ndarray:
        return self.require_evidence()[0].features[self.layer]

    @property
    def source_features(self) -> np.ndarray:
        return self.require_evidence()[1].features[self.layer]

    @property
    def distances(self) -> np.ndarray:
        return self.distances_by_layer[self.layer]

    @property
    def score(self) -> float:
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
    """Measure how far the region is from the model's training data, or from other tissue.

    Parameters
    ----------
    slide, model, region
        As for `predict`.
    reference : optional
        A slide, (slide, region), the path of a slide or of a folder or list of patches, or a list of those.
        By default, the model's profile. An adapted model sees it as the original did.
    layer : str, optional
        Where the DSM is taken. By default, the encoder's last stage.
    stride, tissue_only, device, precision, progress
        As for `predict`.

    Returns
    -------
    Shift
        With `.verdict`, and the Domain Shift Metric as `.score`.

    Examples
    --------
    >>> ttt.measure_shift(slide, model, region, reference=(slide, region)).verdict
    'none'
    """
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
            f"give a reference, or profile the model again with {option_with('layers', layer)}."
        )
    sample, _ = sample_features(sample_of(patches), model, runtime, progress, [layer] if layer else [])
    shift = compare(sample, reference, model)
    return shift.at(layer) if layer else shift


def compare(sample: FeatureSample, reference: Reference, model: Model) -> Shift:
    last_layer = model.network.layers[-1]
    distances = {
        layer: wasserstein_per_filter(reference.features[layer], values) for layer, values in sample.features.items()
    }
    without_verdict = Shift(
        layer=last_layer,
        ratio=None,
        adjusted_score=None,
        score_by_layer={layer: float(values.mean()) for layer, values in distances.items()},
        reference_name=reference.name,
        reference_digest=reference.digest,
        patch_count=len(sample),
        distances_by_layer=distances,
        sample=sample,
        reference=reference,
    )
    if min(sample.independent_count, reference.independent_count) < MIN_PATCHES:
        return without_verdict
    as_fewer = replace(sample, independent_count=_effective_count(sample, reference))
    early = as_fewer.at_layers(stain_sensitive_layers(model.network))
    ratio, null_distribution = compare_with_null(reference, reference.slides, early)
    # The margin is for one area of one class. Over several classes, such differences average out.
    limit = reference.margin ** (np.bincount(sample.labels).max() / len(sample))
    return replace(
        without_verdict,
        ratio=float(ratio / limit),
        adjusted_score=adjusted_dsm(reference, reference.slides, as_fewer, last_layer, ratio),
        null_distribution=null_distribution / limit,
    )


def _effective_count(sample: FeatureSample, reference: Reference) -> int:
    """Unshifted regions are drawn from the reference itself, and so lack its sampling error. Fewer make up for it."""
    # The last term, found by simulation, matters only for a reference of a few dozen patches.
    own_error = 1 / reference.independent_count + 1 / len(reference) + 16 / reference.independent_count**2
    return max(1, round(1 / (1 / sample.independent_count + own_error)))
