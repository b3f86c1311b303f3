"""A plot as plain data, which a dock and a file can both draw."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

LINE_COLOURS = ("#3d9be0", "#e69f00", "#00b584", "#d55e00")
_BINS = 24


@dataclass(frozen=True)
class Chart:
    x_label: str
    y_label: str
    lines: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)  # a histogram has one more x than y
    note: str = ""
    ticks: tuple[str, ...] = ()  # names for x = 0, 1, 2...
    is_reversed: bool = False
    is_logarithmic: bool = False


def histograms(samples: dict[str, np.ndarray]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Shares, in common bins."""
    edges = np.histogram_bin_edges(np.concatenate(list(samples.values())).astype(float), _BINS)
    return {name: (edges, np.histogram(values, edges)[0] / len(values)) for name, values in samples.items()}


def line_colours(names: Collection[str]) -> tuple[str, ...]:
    """The region keeps its colour where there is no source beside it."""
    return LINE_COLOURS[1:] if next(iter(names), None) == "Region" else LINE_COLOURS
