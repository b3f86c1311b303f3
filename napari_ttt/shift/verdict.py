"""From features to a verdict.

Raw DSM is above zero for any small sample and high for any one-class region, so a region is compared with
what source tissue of the same size and class mix gives.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from napari_ttt.models.network import Network
from napari_ttt.models.profile import BLANK_LEVELS
from napari_ttt.shift.dsm import wasserstein_per_filter

Verdict = Literal["none", "mild", "strong", "too-few-patches"]
MIN_PATCHES = 4
STRONG_RATIO = 1.5
_DRAWS = 100
_CHANCE_DRAWS = 9
_MAX_DRAWN = 256
_SLIDE_ALLOWANCE = 0.2  # in standard deviations of the source, for slides that differ more than the profile shows


@dataclass(frozen=True, eq=False)
class Sample:
    features: dict[str, np.ndarray]  # (patches, filters), by layer
    kinds: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Sample":
        return Sample({layer: values[rows] for layer, values in self.features.items()}, self.kinds[rows])


class Standing(NamedTuple):
    """Class-matched distances at the worst layer, as multiples of the usual limit of unshifted regions."""

    ratio: float
    unshifted: np.ndarray


def telling_layers(network: Network) -> tuple[str, ...]:
    """Stain and scanner show in the stem and the first stage. Later ones are mostly about the class."""
    return network.layers[:2]


def spread_of(features: np.ndarray) -> np.ndarray:
    """A unit for each filter, in which a nearly dead one cannot dominate."""
    deviations = features.std(0)
    return deviations + 0.1 * deviations.mean() + 1e-12


def stand_among_unshifted(source: Sample, slides: np.ndarray, region: Sample, independent: int) -> Standing:
    """`independent` is how many separate patches the region's overlapping ones amount to."""
    regions = _SourceRegions(source.kinds, slides, region.kinds)
    expected = regions.typical()
    unshifted = [regions.on_one_slide(independent) for _ in range(_DRAWS)]
    ratios = []
    for layer, features in region.features.items():
        known = source.features[layer]
        typical, spread = known[expected], spread_of(known)
        samples = (features, *(known[rows] for rows in unshifted))
        distances = np.array([np.mean(wasserstein_per_filter(typical, each) / spread) for each in samples])
        ratios.append(distances / np.hypot(np.quantile(distances[1:], 0.95), _SLIDE_ALLOWANCE))
    worst = np.max(ratios, axis=0)
    return Standing(float(worst[0]), worst[1:])


def adjusted_dsm(
    source: Sample, slides: np.ndarray, region: Sample, independent: int, layer: str, ratio: float
) -> float:
    """The DSM beyond what size and class mix explain.

    A shift damages the predictions, often by pushing them into one class. So the predicted mix gives way to the
    source's as the verdict goes from none to strong.
    """
    doubted = round(_MAX_DRAWN * np.clip((ratio - 1) / (STRONG_RATIO - 1), 0, 1))
    mix = np.r_[_evenly(np.sort(region.kinds), _MAX_DRAWN - doubted), _evenly(np.sort(source.kinds), doubted)]
    regions, known = _SourceRegions(source.kinds, slides, mix), source.features[layer]
    typical = known[regions.typical()]
    samples = (region.features[layer], *(known[regions.on_one_slide(independent)] for _ in range(_CHANCE_DRAWS)))
    distance, *by_chance = (wasserstein_per_filter(typical, each).mean() for each in samples)
    return float(max(0, distance - np.median(by_chance)))


def verdict_for(ratio: float | None) -> Verdict:
    if ratio is None:
        return "too-few-patches"
    return "none" if ratio <= 1 else "mild" if ratio <= STRONG_RATIO else "strong"


class _SourceRegions:
    """Draws rows of the source in a given mix of kinds."""

    def __init__(self, kinds: np.ndarray, slides: np.ndarray, mix: np.ndarray) -> None:
        self._kinds, self._slides, self._mix = kinds, slides, np.sort(mix)
        self._random, self._everywhere = np.random.default_rng(0), np.ones(len(kinds), bool)

    def typical(self) -> np.ndarray:
        return self._draw(_MAX_DRAWN, self._everywhere)

    def on_one_slide(self, count: int) -> np.ndarray:
        """A real region comes from one slide, so each unshifted one does too, where slides are known."""
        return self._draw(min(count, _MAX_DRAWN), self._slides == self._random.choice(self._slides))

    def _draw(self, count: int, preferred: np.ndarray) -> np.ndarray:
        rows = []
        for kind, number in zip(
            *np.unique(_evenly(self._mix, count, self._random.random()), return_counts=True), strict=True
        ):
            alike, same_class = self._kinds == kind, self._kinds // BLANK_LEVELS == kind // BLANK_LEVELS
            choices = (alike & preferred, alike, same_class, self._everywhere)
            pool = next(mask for mask in choices if mask.sum() >= MIN_PATCHES)
            rows.append(np.resize(self._random.permutation(np.flatnonzero(pool)), number))
        return np.concatenate(rows)


def _evenly(values: np.ndarray, count: int, phase: float = 0.5) -> np.ndarray:
    return values[((np.arange(count) + phase) * len(values) / max(count, 1)).astype(int)]
