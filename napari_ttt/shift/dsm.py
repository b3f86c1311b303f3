"""The Domain Shift Metric: the mean over filters of a 1-D Wasserstein distance between per-filter means."""

import numpy as np


def wasserstein_per_filter(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The distance between each column of (m, filters) `source` and of (n, filters) `target`."""
    m, n = len(source), len(target)
    # The area between two quantile functions, which step at the same places for every filter.
    steps = np.union1d(np.arange(m) * n, np.arange(n) * m)
    widths = np.diff(steps, append=m * n) / (m * n)
    gaps = np.sort(source, axis=0)[steps // n] - np.sort(target, axis=0)[steps // m]
    return widths @ np.abs(gaps)
