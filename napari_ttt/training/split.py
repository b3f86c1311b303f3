"""Keeping patches out of training without leaking their neighbours into it."""

import numpy as np

from napari_ttt.inference.labelled import LabelledPatches

HALVES = ("tune", "report")


def take_half(data: LabelledPatches, half: str) -> LabelledPatches:
    is_for_tuning = choose_validation(data, 0.5, seed=0)
    return data.subset(is_for_tuning if half == "tune" else ~is_for_tuning)


def choose_validation(data: LabelledPatches, share: float, seed: int) -> np.ndarray:
    """A mask of at most `share` of each class, in whole regions, or else whole slides, where those are known."""
    groups: np.ndarray
    if all(data.regions):
        groups = np.char.add(np.char.add(data.slides, "/"), data.regions)
    else:
        groups = data.slides if all(data.slides) else np.arange(len(data))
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
