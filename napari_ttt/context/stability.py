"""A sweep's statistics that need no labels. A change is a different class at neighbouring context sizes."""

from dataclasses import dataclass

import numpy as np

CATEGORIES = ("stable", "changed once", "swinging")


@dataclass(frozen=True, eq=False)
class Stability:
    """Each array has a value for each patch, over the sizes finished for it."""

    changes: np.ndarray
    first_change: np.ndarray  # an index into the sizes; −1 with no change
    first_class: np.ndarray  # at full context; −1 where nothing is finished
    second_class: np.ndarray  # after the first change

    @property
    def categories(self) -> np.ndarray:
        """Indices into CATEGORIES; −1 where nothing is finished."""
        return np.where(self.first_class < 0, -1, self.changes.clip(max=2))

    @property
    def counts(self) -> np.ndarray:
        """Of each of CATEGORIES."""
        return np.bincount(self.categories + 1, minlength=4)[1:]

    @property
    def consistent_share(self) -> float:
        return float(self.counts[0] / max(self.counts.sum(), 1))

    @property
    def patches_by_changes(self) -> np.ndarray:
        return np.bincount(self.changes[self.first_class >= 0])

    @property
    def summary(self) -> str:
        stable, once, swinging = counts = self.counts
        return (
            f"As context shrinks, {stable:,} of {counts.sum():,} patches keep their class, "
            f"{once:,} change once and {swinging:,} swing."
        )

    def first_changes(self, sizes: int) -> np.ndarray:
        """(sizes,): how many patches change there. As in the paper, swinging ones are left out."""
        return np.bincount(self.first_change[self.changes == 1], minlength=sizes)

    def swinging_in_both(self, other: "Stability") -> int:
        return int(np.count_nonzero((self.changes > 1) & (other.changes > 1)))

    def most_swinging(self, count: int) -> np.ndarray:
        return np.argsort(-self.changes, kind="stable")[: min(count, self.counts[2])]


def stability_of(probabilities: np.ndarray, is_done: np.ndarray) -> Stability:
    """One size at a time, so that it takes no more memory than one map."""
    changes = np.zeros(probabilities.shape[1], int)
    first_change, first_class, second_class, last = np.full((4, len(changes)), -1, np.int16)
    for size, is_known in enumerate(is_done):
        classes = np.where(is_known, probabilities[size].argmax(1), last)
        has_changed = (classes != last) & (last >= 0)
        is_first = has_changed & (changes == 0)
        first_change[is_first] = size
        second_class[is_first] = classes[is_first]
        first_class[last < 0] = classes[last < 0]
        changes += has_changed
        last = classes
    return Stability(changes, first_change, first_class, second_class)
