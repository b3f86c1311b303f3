"""The evidence for a shift, as charts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from napari_ttt.charts.chart import Chart, histograms
from napari_ttt.shift.dsm import wasserstein_per_filter

if TYPE_CHECKING:
    from napari_ttt.models.reference import FeatureSample
    from napari_ttt.shift.likelihood import Likelihood
    from napari_ttt.shift.measure import Shift


@dataclass(frozen=True)
class Variant:
    """The same region, adapted or simulated."""

    name: str
    sample: FeatureSample
    ratio: float | None = None
    likelihood: Likelihood | None = None


@dataclass(frozen=True)
class Evidence:
    shift: Shift
    likelihood: Likelihood | None
    variant: Variant | None = None
    rank: int = 1  # of the filter to show, from the most shifted

    def features(self, layer: str) -> dict[str, np.ndarray]:
        others = {self.variant.name: self.variant.sample.features[layer]} if self.variant else {}
        return {"Region": self.shift.at(layer).features, **others}

    def distances(self, layer: str) -> dict[str, np.ndarray]:
        source = self.shift.at(layer).source_features
        return {name: wasserstein_per_filter(source, values) for name, values in self.features(layer).items()}


def _one_filter(evidence: Evidence) -> Chart:
    shift = evidence.shift
    index = np.argsort(-shift.distances, kind="stable")[evidence.rank - 1]
    features = {"Source": shift.source_features, **evidence.features(shift.layer)}
    lines = histograms({name: values[:, index] for name, values in features.items()})
    note = _values("Distance", {name: each[index] for name, each in evidence.distances(shift.layer).items()})
    return Chart(f"Mean activation of filter {index} in a patch", "Share of patches", lines, note)


def _all_filters(evidence: Evidence) -> Chart:
    distances = evidence.distances(evidence.shift.layer)
    note = _values("Their mean is the DSM", {name: each.mean() for name, each in distances.items()})
    return Chart("A filter's Wasserstein distance from the source", "Share of filters", histograms(distances), note)


def _by_layer(evidence: Evidence) -> Chart:
    by_layer = {layer: evidence.distances(layer) for layer in evidence.shift.distances_by_layer}
    lines = {
        name: (np.arange(len(by_layer)), np.array([distances[name].mean() for distances in by_layer.values()]))
        for name in evidence.features(evidence.shift.layer)
    }
    return Chart("Layer", "DSM", lines, "Each layer has its own scale.", tuple(by_layer))


def _among_unshifted(evidence: Evidence) -> Chart:
    shift = evidence.shift
    variant = evidence.variant
    labels = ("Shift ratio (1 is the usual limit)", "Share of regions")
    if shift.ratio is None:
        return Chart(*labels, note=shift.headline)
    lines = histograms({"Unshifted regions": shift.null_distribution})
    ratios = {"Region": shift.ratio, **({variant.name: variant.ratio} if variant and variant.ratio else {})}
    lines |= {name: (np.full(2, ratio), np.array([0, 0.2])) for name, ratio in ratios.items()}
    further = np.count_nonzero(shift.null_distribution >= shift.ratio)
    count = len(shift.null_distribution)
    return Chart(*labels, lines, f"{further} of {count} source regions of this size and mix are further.")


def _likelihood(evidence: Evidence) -> Chart:
    likelihood = evidence.likelihood
    variant = evidence.variant
    labels = ("Log-likelihood of a crop (nats a sub-pixel)", "Share of crops")
    if likelihood is None or not likelihood.is_complete:
        return Chart(*labels)
    measured = {"Region": likelihood, **({variant.name: variant.likelihood} if variant and variant.likelihood else {})}
    lines = histograms({"Source": likelihood.source_values, **{name: each.values for name, each in measured.items()}})
    return Chart(*labels, lines, _values("Wasserstein distance", {name: each.score for name, each in measured.items()}))


def before_and_after(evidence: Evidence) -> str:
    """Of a region that has been adapted."""
    scores = {"DSM": [each.mean() for each in evidence.distances(evidence.shift.layer).values()]}
    if evidence.likelihood and evidence.variant and evidence.variant.likelihood:
        scores["PixelCNN"] = [evidence.likelihood.score, evidence.variant.likelihood.score]
    return "Adapted: " + ", ".join(f"{name} {old:.3g} → {new:.3g}" for name, (old, new) in scores.items()) + "."


def _values(title: str, values: dict[str, float]) -> str:
    return f"{title}: " + ", ".join(f"{name.lower()} {value:.3g}" for name, value in values.items())


SHIFT_CHARTS: dict[str, Callable[[Evidence], Chart]] = {
    "Most shifted filters": _one_filter,
    "All filters": _all_filters,
    "DSM by layer": _by_layer,
    "Among unshifted": _among_unshifted,
    "PixelCNN": _likelihood,
}
