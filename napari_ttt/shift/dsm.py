"""The Domain Shift Metric: the mean over filters of a 1-D Wasserstein distance between per-filter means."""

import numpy as np

_BLOCK_ROWS = 64


def wasserstein_per_filter(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The distance between each column of (m, filters) `source` and of (n, filters) `target`.

    It is the area between two quantile functions, which step at the same places for every filter.
    """
    dtype = np.result_type(source, target, np.float32)
    few, many = (_sorted_rows(each, dtype) for each in sorted((source, target), key=len))
    m = many.shape[1]
    n = few.shape[1]
    # Each of the m steps starts beside one of the n, and some run on beside the next. Widths are in 1 / (m n).
    starts = np.arange(m) * n
    beside = starts // m
    overhang = np.maximum(starts + n - (beside + 1) * m, 0)
    split = np.flatnonzero(overhang)
    area = _weighted_gaps(few.take(beside, axis=1, mode="clip"), many, n - overhang)
    area += _weighted_gaps(few.take(beside[split] + 1, axis=1), many.take(split, axis=1), overhang[split])
    return area.astype(np.float64) / (m * n)


def _weighted_gaps(scratch: np.ndarray, values: np.ndarray, widths: np.ndarray) -> np.ndarray:
    scratch -= values
    return np.abs(scratch, out=scratch) @ widths.astype(values.dtype)


def _sorted_rows(columns: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A filter a row, since numpy sorts contiguous values several times faster."""
    rows = np.empty(columns.shape[::-1], dtype)
    for start in range(0, len(columns), _BLOCK_ROWS):  # transposing in blocks stays in the cache
        rows[:, start : start + _BLOCK_ROWS] = columns[start : start + _BLOCK_ROWS].T
    rows.sort()
    return rows
