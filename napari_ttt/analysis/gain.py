"""The accuracy that adapting gained, from true classes for some of the changed patches.

An unchanged patch is as right or wrong as it was, so it needs no label.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_ttt.names import find_class
from napari_ttt.slides.marks import Mark, marks_by_cell

if TYPE_CHECKING:
    from napari_ttt.inference.patch_map import PatchMap

GALLERY_PATCHES = 100
THUMBNAIL_PX = 64
FIXED = 1
BROKEN = -1
STILL_WRONG = 0
_DRAWS = 4000


class MarkedGain(NamedTuple):
    """Shares of all the region's patches."""

    gain: float
    low: float
    high: float

    def __str__(self) -> str:
        """In points."""
        interval = "" if self.low == self.high else f" (95%: {100 * self.low:+.0f} to {100 * self.high:+.0f})"
        return f"{100 * self.gain:+.1f}{interval}"


def changed_patches(before: PatchMap, after: PatchMap) -> np.ndarray:
    """Their indices, shuffled so that the first few are a fair sample."""
    return np.random.default_rng(0).permutation(np.flatnonzero(before.patch_labels != after.patch_labels))


@dataclass(frozen=True, eq=False)
class Review:
    """What the user's marks say of one adaptation."""

    changed: np.ndarray
    outcomes: dict[int, int]  # FIXED, BROKEN or STILL_WRONG, by position among the changed patches
    reviewed: int  # how far into those the user has marked
    patch_count: int

    @classmethod
    def of(cls, before: PatchMap, after: PatchMap, marks: Iterable[Mark], reviewed: int) -> Review:
        changed = changed_patches(before, after)
        marked = marks_by_cell(marks, before.patches.grid)
        outcomes = {}
        for position, index in enumerate(changed[:GALLERY_PATCHES].tolist()):
            mark = marked.get(tuple(before.patches.cells[index].tolist()))
            truth = find_class(mark.name, before.classes) if mark else -1
            if truth >= 0:
                outcomes[position] = int(after.patch_labels[index] == truth) - int(before.patch_labels[index] == truth)
        return cls(changed, outcomes, reviewed, len(before.patches))

    @cached_property
    def sample(self) -> list[int]:
        """Marks made for another method are on the patches that both changed, which is no fair sample of these."""
        is_all_marked = len(self.outcomes) == len(self.changed)
        return [outcome for position, outcome in self.outcomes.items() if is_all_marked or position < self.reviewed]

    @cached_property
    def gain(self) -> MarkedGain | None:
        return marked_gain(np.array(self.sample), len(self.changed), self.patch_count) if self.sample else None

    @property
    def summary(self) -> str:
        return f"{len(self.sample)} of {len(self.changed):,} marked. Points gained: {self.gain}" if self.gain else ""


def marked_gain(outcomes: np.ndarray, changed: int, total: int) -> MarkedGain:
    """`outcomes` has one for each marked patch, and those must be a random sample of the `changed` ones.

    The 95% interval is Bayesian, with Jeffreys's prior on the three outcomes. It closes once all are marked.
    """
    random = np.random.default_rng(0)
    chances = random.dirichlet(np.bincount(outcomes + 1, minlength=3) + 0.5, _DRAWS)
    totals = outcomes.sum() + random.multinomial(changed - len(outcomes), chances) @ [BROKEN, STILL_WRONG, FIXED]
    gain = outcomes.mean() * changed
    low, high = np.quantile(totals, [0.025, 0.975])
    return MarkedGain(gain / total, min(low, gain) / total, max(high, gain) / total)
