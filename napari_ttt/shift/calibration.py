"""How much further unshifted tissue strays when it is new to the profile."""

import numpy as np

from napari_ttt.models.profile import BLANK_LEVELS
from napari_ttt.shift.verdict import STRONG_RATIO, Sample, stand_among_unshifted

_SIZES = (8, 16, 64)
_MIN_PLACES = 5
_MIN_TRIALS, _MAX_TRIALS = 20, 150


def leave_one_out_margin(source: Sample, slides: np.ndarray, places: np.ndarray) -> float:
    """The ratio that 95% of one-class samples stay under, each judged by a source that lacks its own place.

    `places` names each patch's region, or else its slide. With too few of them there is no margin.
    """
    random, classes, trials = np.random.default_rng(0), source.kinds // BLANK_LEVELS, []
    for place, label in sorted(set(zip(places.tolist(), classes.tolist(), strict=True))):
        rows = random.permutation(np.flatnonzero((places == place) & (classes == label)))
        if np.count_nonzero(classes == label) - len(rows) >= _SIZES[0]:
            trials += [rows[:size] for size in _SIZES if size <= len(rows)]
    if len(set(places)) < _MIN_PLACES or len(trials) < _MIN_TRIALS:
        return 1.0
    ratios = []
    for rows in (trials[index] for index in random.permutation(len(trials))[:_MAX_TRIALS]):
        others = places != places[rows[0]]
        ratios.append(stand_among_unshifted(source.take(others), slides[others], source.take(rows), len(rows)).ratio)
    # The conformal quantile, which allows for there being few trials.
    return float(np.clip(np.sort(ratios)[int(np.ceil(0.95 * (len(ratios) + 1))) - 1], 1, STRONG_RATIO))
