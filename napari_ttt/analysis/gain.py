"""The accuracy that adapting gained, from true classes for some of the changed patches.

An unchanged patch is as right or wrong as it was, so it needs no label.
"""

from typing import NamedTuple

import numpy as np

_DRAWS = 4000


class MarkedGain(NamedTuple):
    """Shares of all the region's patches."""

    gain: float
    low: float
    high: float


def marked_gain(outcomes: np.ndarray, changed: int, total: int) -> MarkedGain:
    """`outcomes` has 1 for each marked patch put right, −1 for each made wrong, and 0 for each wrong both times.

    The marked patches must be a random sample of the `changed` ones. The 95% interval is Bayesian, with
    Jeffreys's prior on the three outcomes, and closes to a point once all are marked.
    """
    random = np.random.default_rng(0)
    chances = random.dirichlet(np.bincount(outcomes + 1, minlength=3) + 0.5, _DRAWS)
    totals = outcomes.sum() + random.multinomial(changed - len(outcomes), chances) @ [-1, 0, 1]
    gain, (low, high) = outcomes.mean() * changed, np.quantile(totals, [0.025, 0.975])
    return MarkedGain(gain / total, min(low, gain) / total, max(high, gain) / total)
