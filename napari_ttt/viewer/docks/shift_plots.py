"""The Shift dock's plots. Each draws itself, and returns a line of text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from napari_ttt.viewer.docks.plot import BLUE, GREEN, ORANGE, Plot

if TYPE_CHECKING:
    from napari_ttt.shift.likelihood import Likelihood
    from napari_ttt.shift.measure import Shift
    from napari_ttt.shift.survey import Seen

_BINS = 24
_COLOURS = {"Source": BLUE, "Region": ORANGE, "Adapted": GREEN, "Simulated": GREEN, "Unshifted regions": BLUE}


@dataclass(frozen=True)
class Evidence:
    shift: Shift
    likelihood: Likelihood | str  # or why there is none
    rank: int
    other_name: str = ""  # the same region, adapted or simulated
    other: Seen | None = None
    other_ratio: float | None = None
    other_likelihood: Likelihood | None = None

    def features(self, layer: str) -> dict[str, np.ndarray]:
        others = {self.other_name: self.other.features[layer]} if self.other else {}
        return {"Region": self.shift.seen.features[layer], **others}

    def distances(self, layer: str) -> dict[str, np.ndarray]:
        from napari_ttt.shift.dsm import wasserstein_per_filter

        source = self.shift.reference.features[layer]
        return {name: wasserstein_per_filter(source, values) for name, values in self.features(layer).items()}


def _one_filter(plot: Plot, evidence: Evidence) -> str:
    shift = evidence.shift
    index = np.argsort(-shift.distances, kind="stable")[evidence.rank - 1]
    plot.reset(f"Mean activation of filter {index} in a patch", "Share of patches")
    features = {"Source": shift.source_features, **evidence.features(shift.layer)}
    _histograms(plot, {name: values[:, index] for name, values in features.items()})
    return _values("Distance", {name: each[index] for name, each in evidence.distances(shift.layer).items()})


def _all_filters(plot: Plot, evidence: Evidence) -> str:
    distances = evidence.distances(evidence.shift.layer)
    plot.reset("A filter's Wasserstein distance from the source", "Share of filters")
    _histograms(plot, distances)
    return _values("Their mean is the DSM", {name: each.mean() for name, each in distances.items()})


def _by_layer(plot: Plot, evidence: Evidence) -> str:
    by_layer = {layer: evidence.distances(layer) for layer in evidence.shift.distances_by_layer}
    plot.reset("Layer", "DSM")
    for name in evidence.features(evidence.shift.layer):
        scores = [distances[name].mean() for distances in by_layer.values()]
        plot.add_curve(name, scores, pen={"color": _COLOURS[name], "width": 2}, symbol="o", symbolBrush=_COLOURS[name])
    plot.getAxis("bottom").setTicks([list(enumerate(by_layer))])
    return "Each layer has its own scale."


def _among_unshifted(plot: Plot, evidence: Evidence) -> str:
    shift = evidence.shift
    plot.reset("Shift ratio (1 is the usual limit)", "Share of regions")
    if shift.ratio is None:
        return shift.headline
    _histograms(plot, {"Unshifted regions": shift.unshifted_ratios})
    for name, ratio in (("Region", shift.ratio), (evidence.other_name, evidence.other_ratio)):
        if ratio is not None:
            plot.add_curve(name, [ratio, ratio], [0, 0.2], pen={"color": _COLOURS[name], "width": 3})
    further = np.count_nonzero(shift.unshifted_ratios >= shift.ratio)
    return f"{further} of {len(shift.unshifted_ratios)} source regions of this size and mix are further."


def _likelihood(plot: Plot, evidence: Evidence) -> str:
    likelihood, other = evidence.likelihood, evidence.other_likelihood
    plot.reset("Log-likelihood of a crop (nats a sub-pixel)", "Share of crops")
    if isinstance(likelihood, str):
        return likelihood
    measured = {"Region": likelihood, **({evidence.other_name: other} if other else {})}
    _histograms(plot, {"Source": likelihood.source_values, **{name: each.values for name, each in measured.items()}})
    return _values("Wasserstein distance", {name: each.score for name, each in measured.items()})


def _histograms(plot: Plot, samples: dict[str, np.ndarray]) -> None:
    edges = np.histogram_bin_edges(np.concatenate(list(samples.values())).astype(float), _BINS)
    for name, values in samples.items():
        shares, colour = np.histogram(values, edges)[0] / len(values), _COLOURS[name]
        plot.add_curve(name, edges, shares, stepMode="center", fillLevel=0, pen=colour, brush=f"{colour}60")


def _values(title: str, values: dict[str, float]) -> str:
    return f"{title}: " + ", ".join(f"{name.lower()} {value:.3g}" for name, value in values.items())


PLOTS: dict[str, Callable[[Plot, Evidence], str]] = {
    "Most shifted filters": _one_filter,
    "All filters": _all_filters,
    "DSM by layer": _by_layer,
    "Among unshifted": _among_unshifted,
    "PixelCNN": _likelihood,
}
