"""Maps scored against labelled annotations."""

import numpy as np


def describe_accuracy(truth: np.ndarray, *maps: np.ndarray, unit: str = "patches") -> str:
    """`truth` is −1 where a patch has no label. `maps` are each patch's class: before, and perhaps after, adapting."""
    is_known = truth >= 0
    if not is_known.any():
        return "No labelled annotation covers these patches."
    truth, found = truth[is_known], [each[is_known] for each in maps]
    text = f"On {len(truth):,} annotated {unit}: accuracy {_shares([np.mean(each == truth) for each in found])}"
    if len(classes := np.unique(truth)) > 1:
        text += f", balanced {_shares([np.mean([np.mean(each[truth == k] == k) for k in classes]) for each in found])}"
        if unit == "cells":
            scores = [np.mean([_f1(truth == k, each == k) for k in classes]) for each in found]
            text += f", mean F1 {_shares(scores)}"
    return f"{text}."


def _f1(is_true: np.ndarray, is_found: np.ndarray) -> float:
    return 2 * np.sum(is_true & is_found) / (is_true.sum() + is_found.sum())


def _shares(values: list) -> str:
    return " → ".join(f"{value:.0%}" for value in values)
