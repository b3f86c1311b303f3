"""Comparing results by their content. It goes by their fields, so a new field cannot be forgotten here."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from numbers import Number
from typing import Any

import numpy as np

from napari_ttt.data.slide_patches import SlidePatches


def is_same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.array_equal(first, second, equal_nan=True)
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(is_same(first[key], second[key]) for key in first)
    if isinstance(first, Number) and isinstance(second, Number):
        return bool(first == second)
    if type(first) is not type(second):
        return False
    if isinstance(first, SlidePatches):
        return is_same(_describe(first), _describe(second))
    if is_dataclass(first):
        return all(
            is_same(getattr(first, each.name), getattr(second, each.name)) for each in fields(first) if each.compare
        )
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(is_same, first, second))
    return bool(first == second)


def _describe(patches: SlidePatches) -> tuple:
    return patches.boxes, patches.side_px, patches.inked_count
