"""What the user's marks say of an adaptation."""

import numpy as np

from napari_ttt.analysis.gain import MarkedGain, marked_gain
from napari_ttt.viewer.region_result import Attempt, RegionResult
from napari_ttt.viewer.state import Analysis


def describe_marks(analysis: Analysis, result: RegionResult, attempt: Attempt) -> str:
    marked, gain = measured_gain(analysis, result, attempt)
    return f"{marked} of {len(attempt.changed):,} marked. Points gained: {points(gain)}" if gain else ""


def points(gain: MarkedGain) -> str:
    interval = "" if gain.low == gain.high else f" (95%: {100 * gain.low:+.0f} to {100 * gain.high:+.0f})"
    return f"{100 * gain.gain:+.1f}{interval}"


def measured_gain(analysis: Analysis, result: RegionResult, attempt: Attempt) -> tuple[int, MarkedGain | None]:
    """How many of the changed patches are marked, and the gain that they show."""
    outcomes = marked_outcomes(analysis, result, attempt)
    # Marks from another method's gallery are the patches that both changed, which is no fair sample of these.
    reach = len(outcomes) if len(outcomes) == len(attempt.changed) else attempt.reviewed
    sample = [outcomes[index] for index in attempt.changed[:reach].tolist() if index in outcomes]
    if not sample:
        return 0, None
    return len(sample), marked_gain(np.array(sample), len(attempt.changed), len(result.before.patches))


def marked_outcomes(analysis: Analysis, result: RegionResult, attempt: Attempt) -> dict[int, int]:
    """By patch, for the marked ones in the gallery: 1 fixed, −1 broken, 0 wrong both times."""
    outcomes = {}
    for index in attempt.changed[: len(attempt.thumbnails)].tolist():
        if (truth := analysis.marks.get(result.cell_of(index))) is not None:
            before, after = (each.by_patch[index].argmax() for each in (result.before, attempt.after))
            outcomes[index] = int(after == truth) - int(before == truth)
    return outcomes
