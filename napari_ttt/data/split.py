"""Keeping patches out of training without leaking their neighbours into it."""

import numpy as np

from napari_ttt.data.labelled import Dataset

_MAX_HELD_OUT_SHARE = 0.75


def take_half(data: Dataset, half: str) -> Dataset:
    is_for_tuning = choose_validation(data, 0.5, seed=0)
    return data.subset(is_for_tuning if half == "tune" else ~is_for_tuning)


def split_off_validation(data: Dataset, share: float, seed: int, by: str = "slide") -> tuple[Dataset, Dataset | None]:
    """Split as the data's split column says, or else by whole slides, or else within each domain.

    Patches that share pixels with a validation patch are in neither part.
    """
    chosen = data.splits == "validation"
    if not chosen.any() and share > 0 and by == "slide" and len(np.unique(data.slides)) > 1:
        chosen = _choose_slides(data, share, seed)
    if not chosen.any() and share > 0:
        chosen = _choose_in_each_domain(data, share, seed)
    if not chosen.any():
        return data, None
    return data.subset(~data.patches.overlapping(chosen)), data.subset(chosen)


def _choose_in_each_domain(data: Dataset, share: float, seed: int) -> np.ndarray:
    if np.any(data.slides != ""):  # a slide in two domains must not be split by them
        return choose_validation(data, share, seed)
    chosen = np.zeros(len(data), bool)
    for domain in np.unique(data.domains):
        in_domain = data.domains == domain
        chosen[in_domain] = choose_validation(data.subset(in_domain), share, seed)
    return chosen


def _choose_slides(data: Dataset, share: float, seed: int) -> np.ndarray:
    """Take up to the share, and then the smallest slides that add a class and leave each class a quarter."""
    chosen = _choose_groups(data, data.slides, share, seed)
    slide_of, counts = _class_counts(data, data.slides)
    limits = _MAX_HELD_OUT_SHARE * counts.sum(0)
    held_out = np.bincount(data.labels[chosen], minlength=len(data.classes))
    for slide in np.argsort(counts.sum(1), kind="stable"):
        adds_a_class = np.any((held_out == 0) & (counts[slide] > 0))
        if adds_a_class and np.all(held_out + counts[slide] <= limits):
            chosen |= slide_of == slide
            held_out += counts[slide]
    return chosen


def choose_validation(data: Dataset, share: float, seed: int) -> np.ndarray:
    """Mark at most `share` of each class, in whole regions, or else whole slides, where those are known."""
    groups: np.ndarray
    if np.all(data.regions != ""):
        groups = np.char.add(np.char.add(data.slides, "/"), data.regions)
    elif len(np.unique(data.slides)) > 1:
        groups = data.slides
    else:
        groups = np.arange(len(data))
    return _choose_groups(data, groups, share, seed)


def _choose_groups(data: Dataset, groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    group_of, counts = _class_counts(data, groups)
    room = share * counts.sum(0)
    chosen = np.zeros(len(counts), bool)
    for group in np.random.default_rng(seed).permutation(len(counts)):
        if (counts[group] <= room).all():
            chosen[group] = True
            room -= counts[group]
    return chosen[group_of]


def _class_counts(data: Dataset, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the number of each patch's group, and the (groups, classes) counts of patches."""
    names, group_of = np.unique(groups, return_inverse=True)
    counts = np.zeros((len(names), len(data.classes)), int)
    np.add.at(counts, (group_of, data.labels), 1)
    return group_of, counts


def balanced_sample(labels: np.ndarray, per_class: int, seed: int) -> np.ndarray:
    """Draw the indices of up to `per_class` patches of each class."""
    random = np.random.default_rng(seed)
    members = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return np.sort(np.concatenate([random.permutation(indices)[:per_class] for indices in members]))
