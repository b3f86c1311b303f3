"""From features to a verdict.

Raw DSM is above zero for any small sample and high for any one-class region, so a region is compared with
what source tissue of the same size and class mix gives.
"""

from typing import Literal, NamedTuple

import numpy as np

from napari_ttt.models.network import Network
from napari_ttt.models.reference import FeatureSample, class_of
from napari_ttt.shift.dsm import wasserstein_per_filter

Verdict = Literal["none", "mild", "strong", "too-few-patches"]
MIN_PATCHES = 4
STRONG_RATIO = 1.5
_DRAWS = 100
_CHANCE_DRAWS = 9
_MAX_DRAWN = 256
_SLIDE_ALLOWANCE = 0.2  # in standard deviations of the source, for slides that differ more than the profile shows


class NullComparison(NamedTuple):
    """Class-matched distances at the worst layer, as multiples of the usual limit of unshifted regions."""

    ratio: float
    null_distribution: np.ndarray


def stain_sensitive_layers(network: Network) -> tuple[str, ...]:
    """Stain and scanner show in the stem and the first stage. Later ones are mostly about the class."""
    return network.layers[:2]


def spread_of(features: np.ndarray) -> np.ndarray:
    """A unit for each filter, in which a nearly dead one cannot dominate."""
    deviations = features.std(0)
    return deviations + 0.1 * deviations.mean() + 1e-12


def compare_with_null(source: FeatureSample, slides: np.ndarray, region: FeatureSample) -> NullComparison:
    regions = _SourceRegions(source.strata, slides, region.strata)
    expected = regions.typical()
    unshifted = [regions.on_one_slide(region.independent_count) for _ in range(_DRAWS)]
    ratios = []
    for layer, features in region.features.items():
        known = source.features[layer]
        typical = known[expected]
        spread = spread_of(known)
        samples = (features, *(known[rows] for rows in unshifted))
        distances = np.array([np.mean(wasserstein_per_filter(typical, each) / spread) for each in samples])
        ratios.append(distances / np.hypot(np.quantile(distances[1:], 0.95), _SLIDE_ALLOWANCE))
    worst = np.max(ratios, axis=0)
    return NullComparison(float(worst[0]), worst[1:])


def adjusted_dsm(source: FeatureSample, slides: np.ndarray, region: FeatureSample, layer: str, ratio: float) -> float:
    """The DSM beyond what size and class mix explain.

    A shift damages the predictions, often by pushing them into one class. So the predicted mix gives way to the
    source's as the verdict goes from none to strong.
    """
    doubted = round(_MAX_DRAWN * np.clip((ratio - 1) / (STRONG_RATIO - 1), 0, 1))
    mix = np.r_[_evenly(np.sort(region.strata), _MAX_DRAWN - doubted), _evenly(np.sort(source.strata), doubted)]
    regions = _SourceRegions(source.strata, slides, mix)
    known = source.features[layer]
    typical = known[regions.typical()]
    samples = (
        region.features[layer],
        *(known[regions.on_one_slide(region.independent_count)] for _ in range(_CHANCE_DRAWS)),
    )
    distance, *by_chance = (wasserstein_per_filter(typical, each).mean() for each in samples)
    return float(max(0, distance - np.median(by_chance)))


def verdict_for(ratio: float | None) -> Verdict:
    if ratio is None:
        return "too-few-patches"
    return "none" if ratio <= 1 else "mild" if ratio <= STRONG_RATIO else "strong"


class _SourceRegions:
    """Draws rows of the source in a given mix of strata."""

    def __init__(self, strata: np.ndarray, slides: np.ndarray, mix: np.ndarray) -> None:
        self._strata = strata
        self._slides = slides
        self._mix = np.sort(mix)
        self._random = np.random.default_rng(0)
        self._everywhere = np.ones(len(strata), bool)

    def typical(self) -> np.ndarray:
        return self._draw(_MAX_DRAWN, self._everywhere)

    def on_one_slide(self, count: int) -> np.ndarray:
        """A real region comes from one slide, so each unshifted one does too, where slides are known."""
        return self._draw(min(count, _MAX_DRAWN), self._slides == self._random.choice(self._slides))

    def _draw(self, count: int, preferred: np.ndarray) -> np.ndarray:
        rows = []
        strata, numbers = np.unique(_evenly(self._mix, count, self._random.random()), return_counts=True)
        for stratum, number in zip(strata, numbers, strict=True):
            alike = self._strata == stratum
            same_class = class_of(self._strata) == class_of(stratum)
            choices = (alike & preferred, alike, same_class, self._everywhere)
            pool = next(mask for mask in choices if mask.sum() >= MIN_PATCHES)
            rows.append(np.resize(self._random.permutation(np.flatnonzero(pool)), number))
        return np.concatenate(rows)


def _evenly(values: np.ndarray, count: int, phase: float = 0.5) -> np.ndarray:
    return values[((np.arange(count) + phase) * len(values) / max(count, 1)).astype(int)]
