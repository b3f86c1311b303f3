"""Maps scored against labelled annotations."""

from collections.abc import Iterable

import numpy as np

from napari_ttt.metrics import f1_scores


def describe_accuracy(truth: np.ndarray, *maps: np.ndarray, unit: str = "patches") -> str:
    """`truth` is −1 where a patch has no label. `maps` are each patch's class: before, and perhaps after, adapting."""
    is_known = truth >= 0
    if not is_known.any():
        return "No labelled annotation covers these patches."
    truth = truth[is_known]
    class_count = 1 + max(int(labels.max()) for labels in (truth, *maps))
    confusions = [_confusion(truth, labels[is_known], class_count) for labels in maps]
    present = np.unique(truth)
    text = f"On {len(truth):,} annotated {unit}: accuracy {_shares(each.trace() / len(truth) for each in confusions)}"
    if len(present) > 1:
        recalls = [each.diagonal()[present] / each.sum(1)[present] for each in confusions]
        text += f", balanced {_shares(each.mean() for each in recalls)}"
        if unit == "cells":
            text += f", mean F1 {_shares(f1_scores(each)[present].mean() for each in confusions)}"
    return f"{text}."


def _confusion(true: np.ndarray, predicted: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(true * count + predicted, minlength=count**2).reshape(count, count)


def _shares(values: Iterable[float]) -> str:
    return " → ".join(f"{value:.0%}" for value in values)
