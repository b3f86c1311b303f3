"""Class names match regardless of case and spacing."""

import unicodedata
from collections.abc import Sequence

import numpy as np


def name_key(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def find_class(name: str, classes: Sequence[str]) -> int:
    """Its index, or −1."""
    return next((index for index, other in enumerate(classes) if name_key(other) == name_key(name)), -1)


def relabel(labels: np.ndarray, classes: Sequence[str], others: Sequence[str]) -> np.ndarray:
    """Indices into `classes` as indices into `others`. −1 stays, and stands for a class that `others` lacks."""
    return np.array([*(find_class(name, others) for name in classes), -1])[labels]
