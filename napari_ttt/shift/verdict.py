"""From features to a verdict.

Raw DSM is above zero for any small sample and high for any one-class region, so a region is compared with
what source tissue of the same size and class mix gives.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_ttt.shift.dsm import wasserstein_per_filter

Verdict = Literal["none", "mild", "strong", "too-few-patches"]
MIN_PATCHES = 4
_DRAWS = 100
_MAX_DRAWN = 256
# In standard deviations of the source: what slides of one lab differ by, and where mild becomes strong.
_SLIDE_ALLOWANCE = 0.2
STRONG_RATIO = 1.5


@dataclass(frozen=True)
class Sample:
    features: np.ndarray  # (patches, filters)
    labels: np.ndarray


def shift_ratio(source: Sample, slides: np.ndarray, region: Sample, independent: int) -> float:
    """The region's class-matched distance, as a multiple of the most that unshifted regions show.

    `independent` is how many separate patches the region's overlapping ones amount to.
    """
    random = np.random.default_rng(0)
    spread = source.features.std(0)
    spread = spread + 0.1 * spread.mean() + 1e-12  # a nearly dead filter must not dominate
    everywhere = np.ones(len(slides), bool)

    def draw(count: int, preferred: np.ndarray) -> np.ndarray:
        evenly_spaced = ((np.arange(count) + random.random()) * len(region.labels) / count).astype(int)
        rows = []
        for label, number in zip(*np.unique(np.sort(region.labels)[evenly_spaced], return_counts=True), strict=True):
            alike = source.labels == label
            pool = next(mask for mask in (alike & preferred, alike, everywhere) if mask.sum() >= MIN_PATCHES)
            rows.append(np.resize(random.permutation(np.flatnonzero(pool)), number))
        return source.features[np.concatenate(rows)]

    expected = draw(_MAX_DRAWN, everywhere)

    def distance(features: np.ndarray) -> float:
        return float(np.mean(wasserstein_per_filter(expected, features) / spread))

    # A real region comes from one slide, so each unshifted one is drawn from one, where slides are known.
    count = min(independent, _MAX_DRAWN)
    unshifted = [distance(draw(count, slides == random.choice(slides))) for _ in range(_DRAWS)]
    return distance(region.features) / float(np.hypot(np.quantile(unshifted, 0.95), _SLIDE_ALLOWANCE))


def verdict_for(ratio: float | None) -> Verdict:
    if ratio is None:
        return "too-few-patches"
    return "none" if ratio <= 1 else "mild" if ratio <= STRONG_RATIO else "strong"
