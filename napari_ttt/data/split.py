"""Keeping patches out of training without leaking their neighbours into it."""

import numpy as np

from napari_ttt.data.labelled import Dataset

HALVES = ("tune", "report")


def take_half(data: Dataset, half: str) -> Dataset:
    is_for_tuning = choose_validation(data, 0.5, seed=0)
    return data.subset(is_for_tuning if half == "tune" else ~is_for_tuning)


def split_off_validation(data: Dataset, share: float, seed: int, by: str = "slide") -> tuple[Dataset, Dataset | None]:
    """As the data's split column says, or else by whole slides, or else from each domain.

    Patches that share pixels with a validation patch are in neither part.
    """
    chosen = data.splits == "validation"
    if not chosen.any() and share > 0 and by == "slide" and len(np.unique(data.slides)) > 1:
        chosen = _choose_slides(data, share, seed)
    if not chosen.any() and share > 0:
        # A slide in two domains must not be split by them.
        for domain in np.unique(domains := data.domains if np.all(data.slides == "") else np.zeros(len(data))):
            chosen[domains == domain] = choose_validation(data.subset(domains == domain), share, seed)
    return (data.subset(~data.patches.overlapping(chosen)), data.subset(chosen)) if chosen.any() else (data, None)


def _choose_slides(data: Dataset, share: float, seed: int) -> np.ndarray:
    """Up to the share, and then the smallest slides that add a class and leave each class a quarter of its patches."""
    chosen, totals = (
        _choose_groups(data, data.slides, share, seed),
        np.bincount(data.labels, minlength=len(data.classes)),
    )
    names, slide_of, sizes = np.unique(data.slides, return_inverse=True, return_counts=True)
    counts = np.zeros((len(names), len(totals)), int)
    np.add.at(counts, (slide_of, data.labels), 1)
    held = np.bincount(data.labels[chosen], minlength=len(totals))
    for slide in np.argsort(sizes, kind="stable"):
        if np.any((held == 0) & (counts[slide] > 0)) and np.all(held + counts[slide] <= 0.75 * totals):
            chosen |= slide_of == slide
            held += counts[slide]
    return chosen


def choose_validation(data: Dataset, share: float, seed: int) -> np.ndarray:
    """A mask of at most `share` of each class, in whole regions, or else whole slides, where those are known."""
    if np.all(data.regions != ""):
        return _choose_groups(data, np.char.add(np.char.add(data.slides, "/"), data.regions), share, seed)
    return _choose_groups(data, data.slides if len(np.unique(data.slides)) > 1 else np.arange(len(data)), share, seed)


def _choose_groups(data: Dataset, groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    _, group_of = np.unique(groups, return_inverse=True)
    counts = np.zeros((group_of.max() + 1, len(data.classes)), int)
    np.add.at(counts, (group_of, data.labels), 1)
    room = share * counts.sum(0)
    chosen = np.zeros(len(counts), bool)
    for group in np.random.default_rng(seed).permutation(len(counts)):
        if (counts[group] <= room).all():
            chosen[group] = True
            room -= counts[group]
    return chosen[group_of]


def balanced_sample(labels: np.ndarray, per_class: int, seed: int) -> np.ndarray:
    """Indices of up to `per_class` patches of each class."""
    random = np.random.default_rng(seed)
    members = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return np.sort(np.concatenate([random.permutation(indices)[:per_class] for indices in members]))
