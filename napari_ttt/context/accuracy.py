"""A sweep's statistics that need labels. With two classes the second is positive; with more, each in turn."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from napari_ttt.context.sweep import ContextSweep
from napari_ttt.metrics import weighted_metrics

METRICS = ("accuracy", "precision", "recall", "auc")


class FirstChange(NamedTuple):
    context_px: int
    outcome: str  # such as "TP → FN"; with more than two classes, such as "right → wrong"
    true: int
    before: int
    after: int


def label_metrics(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Labels of −1 are left out. A metric that the others do not define is NaN."""
    is_known = (labels >= 0) & ~np.isnan(probabilities[:, 0])
    labels = labels[is_known]
    probabilities = probabilities[is_known]
    if len(labels) == 0:
        return dict.fromkeys(METRICS, np.nan)
    predicted = probabilities.argmax(1)
    positives = [1] if probabilities.shape[1] == 2 else np.unique(labels)

    def share_found(among: np.ndarray, found: np.ndarray) -> float:
        # One of several classes that is never predicted counts as 0, or precision would rise as a model collapses.
        undefined = np.nan if probabilities.shape[1] == 2 else 0
        return float(np.mean([np.mean(found[among == k] == k) if np.any(among == k) else undefined for k in positives]))

    plain = weighted_metrics(np.ones((1, len(labels))), labels, probabilities, np.zeros(len(labels), bool))
    return {
        "accuracy": float(plain["accuracy"][0]),
        "precision": share_found(predicted, labels),
        "recall": share_found(labels, predicted),
        "auc": float(plain["auroc"][0]) if "auroc" in plain else np.nan,
    }


def metrics_by_size(sweep: ContextSweep, labels: np.ndarray) -> dict[str, np.ndarray]:
    """(sizes,) each. Subtracting the first value gives the gaps from full context."""
    by_size = [label_metrics(labels, probabilities) for probabilities in sweep.probabilities]
    return {name: np.array([metrics[name] for metrics in by_size]) for name in METRICS}


def first_changes_by_outcome(sweep: ContextSweep, labels: np.ndarray) -> Counter[FirstChange]:
    """Of the labelled patches that change once."""

    def outcome(true: int, predicted: int) -> str:
        if len(sweep.classes) > 2:
            return "right" if true == predicted else "wrong"
        return f"{'T' if true == predicted else 'F'}{'P' if predicted else 'N'}"

    stability = sweep.stability
    columns = np.c_[sweep.context_px[stability.first_change], labels, stability.first_class, stability.second_class]
    return Counter(
        FirstChange(size, f"{outcome(true, before)} → {outcome(true, after)}", true, before, after)
        for size, true, before, after in columns[(stability.changes == 1) & (labels >= 0)].tolist()
    )
