"""Class names match regardless of case and spacing."""

import unicodedata
from collections.abc import Sequence

import numpy as np


def name_key(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def class_indices(classes: Sequence[str]) -> dict[str, int]:
    """By `name_key`, for looking up many names. Of two classes with one key, the first counts."""
    indices: dict[str, int] = {}
    for index, name in enumerate(classes):
        indices.setdefault(name_key(name), index)
    return indices


def find_class(name: str, classes: Sequence[str]) -> int:
    """Its index, or −1."""
    return class_indices(classes).get(name_key(name), -1)


def relabel(labels: np.ndarray, classes: Sequence[str], others: Sequence[str]) -> np.ndarray:
    """Indices into `classes` as indices into `others`. −1 stays, and stands for a class that `others` lacks."""
    indices = class_indices(others)
    return np.array([*(indices.get(name_key(name), -1) for name in classes), -1])[labels]
