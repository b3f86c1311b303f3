"""Maps scored against labelled annotations."""

from collections.abc import Iterable

import numpy as np

from napari_ttt.metrics import confusion_matrix, f1_scores, recalls


def describe_accuracy(truth: np.ndarray, *maps: np.ndarray, unit: str = "patches") -> str:
    """`truth` is −1 where a patch has no label. `maps` are each patch's class: before, and perhaps after, adapting."""
    is_known = truth >= 0
    if not is_known.any():
        return "No labelled annotation covers these patches."
    truth = truth[is_known]
    class_count = 1 + max(int(labels.max()) for labels in (truth, *maps))
    confusions = [confusion_matrix(truth, labels[is_known], class_count) for labels in maps]
    present = np.unique(truth)
    text = f"On {len(truth):,} annotated {unit}: accuracy {_shares(each.trace() / len(truth) for each in confusions)}"
    if len(present) > 1:
        text += f", balanced {_shares(recalls(each)[present].mean() for each in confusions)}"
        if unit == "cells":
            text += f", mean F1 {_shares(f1_scores(each)[present].mean() for each in confusions)}"
    return f"{text}."


def _shares(values: Iterable[float]) -> str:
    return " → ".join(f"{value:.0%}" for value in values)
