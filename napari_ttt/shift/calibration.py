"""How much further unshifted tissue strays when it is new to the profile."""

import numpy as np

from napari_ttt.models.reference import FeatureSample
from napari_ttt.shift.verdict import STRONG_RATIO, compare_with_null

_SIZES = (8, 16, 64)
_MIN_GROUPS = 5
_MIN_TRIALS = 20
_MAX_TRIALS = 150


def leave_one_out_margin(source: FeatureSample, slides: np.ndarray, group_ids: np.ndarray) -> float:
    """The ratio that 95% of one-class samples stay under, each judged by a source that lacks its own group.

    `group_ids` names each patch's region, or else its slide. With too few of them there is no margin.
    """
    random = np.random.default_rng(0)
    labels = source.labels
    trials = []
    for group, label in sorted(set(zip(group_ids.tolist(), labels.tolist(), strict=True))):
        rows = random.permutation(np.flatnonzero((group_ids == group) & (labels == label)))
        if np.count_nonzero(labels == label) - len(rows) >= _SIZES[0]:
            trials += [rows[:size] for size in _SIZES if size <= len(rows)]
    if len(set(group_ids)) < _MIN_GROUPS or len(trials) < _MIN_TRIALS:
        return 1.0
    ratios = []
    for index in random.permutation(len(trials))[:_MAX_TRIALS]:
        rows = trials[index]
        others = group_ids != group_ids[rows[0]]
        ratios.append(compare_with_null(source.take(others), slides[others], source.take(rows)).ratio)
    conformal_rank = int(np.ceil(0.95 * (len(ratios) + 1))) - 1  # it allows for there being few trials
    return float(np.clip(np.sort(ratios)[conformal_rank], 1, STRONG_RATIO))
