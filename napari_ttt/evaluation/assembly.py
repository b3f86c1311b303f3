"""Slides and regions of a chosen class mix, assembled from labelled patches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from napari_ttt.data.labelled import Dataset

MIXES = ("balanced", "one-class", "minority")
MINORITY_SHARE = 0.05
_MIN_MINORITY_REGION = 64
_MIXED_SLIDE_PATCHES = 512
_SKEWED_SLIDE_PATCHES = 256


@dataclass(frozen=True, eq=False)
class AssembledRegion:
    mix: str
    dominant: int  # the class that fills it; -1 where it is balanced
    patches: np.ndarray  # indices into the data, none twice


@dataclass(frozen=True, eq=False)
class AssembledSlide:
    mix: str  # "mixed", or "skewed" throughout as its regions are
    repeat: int
    patches: np.ndarray
    regions: list[AssembledRegion]


def assemble(data: Dataset, sizes: Sequence[int], repeats: int, seed: int) -> list[AssembledSlide]:
    """Assemble every mix and size that the data allow. A slide takes its patches from one real slide."""
    slides: list[AssembledSlide] = []
    for repeat in range(repeats):
        random = np.random.default_rng([seed, repeat])
        for name in np.unique(data.slides):
            slides += _slides_from(np.flatnonzero(data.slides == name), data.labels, sizes, repeat, random)
    return [slide for slide in slides if slide.regions]


def _slides_from(
    pool: np.ndarray, labels: np.ndarray, sizes: Sequence[int], repeat: int, random: Generator
) -> Iterator[AssembledSlide]:
    def slide(slide_mix: str, patches: np.ndarray, region_mixes: list[tuple[str, int]]) -> AssembledSlide:
        regions = [
            AssembledRegion(mix, dominant, _draw(patches, labels, mix, dominant, size, random))
            for mix, dominant in region_mixes
            for size in sizes
        ]
        return AssembledSlide(slide_mix, repeat, patches, [region for region in regions if len(region.patches)])

    classes = np.unique(labels[pool]).tolist()
    skews = [(mix, label) for mix in MIXES[1:] for label in classes]
    if len(classes) > 1:
        share = _MIXED_SLIDE_PATCHES // len(classes)
        mixed = np.concatenate([random.permutation(pool[labels[pool] == label])[:share] for label in classes])
        yield slide("mixed", mixed, [("balanced", -1), *skews])
    for mix, label in skews:
        dominant_share = 1 - MINORITY_SHARE if mix == "minority" else 1
        available = np.count_nonzero(labels[pool] == label) / dominant_share
        size = min(_SKEWED_SLIDE_PATCHES, int(available))
        yield slide("skewed", _draw(pool, labels, mix, label, size, random), [(mix, label)])


def _draw(pool: np.ndarray, labels: np.ndarray, mix: str, dominant: int, size: int, random: Generator) -> np.ndarray:
    """Draw `size` patches of this mix, or none where the pool cannot supply them."""
    pool = random.permutation(pool)
    if mix == "balanced":
        # As many of the commonest classes as can each fill an equal share.
        supply = np.bincount(labels[pool])
        commonest = np.argsort(-supply, kind="stable")
        can_fill = supply[commonest] * np.arange(1, len(supply) + 1) >= size
        classes = random.permutation(commonest[: np.flatnonzero(can_fill).max(initial=1) + 1])
        counts = np.bincount(np.arange(size) % len(classes), minlength=len(classes))
        parts = [pool[labels[pool] == label][:count] for label, count in zip(classes, counts, strict=True)]
    elif mix == "minority" and size < _MIN_MINORITY_REGION:
        return pool[:0]
    else:
        minority_count = round(size * MINORITY_SHARE) if mix == "minority" else 0
        parts = [
            pool[labels[pool] == dominant][: size - minority_count],
            pool[labels[pool] != dominant][:minority_count],
        ]
    drawn = np.concatenate(parts)
    return drawn if len(drawn) == size else pool[:0]
