"""From features to a verdict.

Raw DSM is above zero for any small sample and high for any one-class region, so a region is compared with
what source tissue of the same size and class mix gives.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_ttt.models.network import Network
from napari_ttt.models.profile import BLANK_LEVELS
from napari_ttt.shift.dsm import wasserstein_per_filter

Verdict = Literal["none", "mild", "strong", "too-few-patches"]
MIN_PATCHES = 4
_DRAWS = 100
_MAX_DRAWN = 256
_SLIDE_ALLOWANCE = 0.2  # in standard deviations of the source, for slides that differ more than the profile shows
_STRONG_RATIO = 1.5


@dataclass(frozen=True)
class Sample:
    features: dict[str, np.ndarray]  # (patches, filters), by layer
    kinds: np.ndarray


def telling_layers(network: Network) -> tuple[str, ...]:
    """Stain and scanner show in the stem and the first stage. Later ones are mostly about the class."""
    return network.layers[:2]


def shift_ratio(source: Sample, slides: np.ndarray, region: Sample, independent: int) -> float:
    """The region's class-matched distance, as a multiple of the usual limit of unshifted regions, at its worst layer.

    `independent` is how many separate patches the region's overlapping ones amount to.
    """
    random, everywhere = np.random.default_rng(0), np.ones(len(slides), bool)
    mix = np.sort(region.kinds)

    def draw(count: int, preferred: np.ndarray) -> np.ndarray:
        """Source patches in the region's mix of kinds."""
        wanted = mix[((np.arange(count) + random.random()) * len(mix) / count).astype(int)]
        rows = []
        for kind, number in zip(*np.unique(wanted, return_counts=True), strict=True):
            alike, same_class = source.kinds == kind, source.kinds // BLANK_LEVELS == kind // BLANK_LEVELS
            choices = (alike & preferred, alike, same_class, everywhere)
            pool = next(mask for mask in choices if mask.sum() >= MIN_PATCHES)
            rows.append(np.resize(random.permutation(np.flatnonzero(pool)), number))
        return np.concatenate(rows)

    expected = draw(_MAX_DRAWN, everywhere)
    # A real region comes from one slide, so each unshifted one is drawn from one, where slides are known.
    unshifted = [draw(min(independent, _MAX_DRAWN), slides == random.choice(slides)) for _ in range(_DRAWS)]
    ratios = []
    for layer, features in region.features.items():
        known = source.features[layer]
        spread = known.std(0) + 0.1 * known.std(0).mean() + 1e-12  # a nearly dead filter must not dominate
        samples = (features, *(known[rows] for rows in unshifted))
        distance, *by_chance = (np.mean(wasserstein_per_filter(known[expected], each) / spread) for each in samples)
        ratios.append(distance / np.hypot(np.quantile(by_chance, 0.95), _SLIDE_ALLOWANCE))
    return float(max(ratios))


def verdict_for(ratio: float | None) -> Verdict:
    if ratio is None:
        return "too-few-patches"
    return "none" if ratio <= 1 else "mild" if ratio <= _STRONG_RATIO else "strong"
