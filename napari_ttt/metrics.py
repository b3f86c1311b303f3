"""Accuracy, sensitivity, AUROC and F1, from labels or from confusion matrices."""

import numpy as np


def f1_scores(confusion: np.ndarray) -> np.ndarray:
    """Of each class, from (..., true, predicted). NaN where a class is neither there nor found."""
    with np.errstate(invalid="ignore"):
        return 2 * confusion.diagonal(0, -2, -1) / (confusion.sum(-1) + confusion.sum(-2))


def weighted_metrics(
    weights: np.ndarray, labels: np.ndarray, probabilities: np.ndarray, is_minority: np.ndarray
) -> dict[str, np.ndarray]:
    """A value for each row of `weights`. With two classes the second is positive; with more, each is in turn."""
    if probabilities.ndim == 3:
        return _by_area(weights, probabilities, is_minority)

    def mean(values: np.ndarray, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        return weights[:, among] @ values[among] / weights[:, among].sum(1)

    predicted, present = probabilities.argmax(1), np.unique(labels)
    found = {
        "accuracy": mean(predicted == labels),
        "loss": mean(-np.log(probabilities[np.arange(len(labels)), labels].clip(min=1e-12))),
    }
    if is_minority.any():
        found["minority_recall"] = mean(predicted == labels, is_minority)
    if len(present) > 1:
        positives = [1] if probabilities.shape[1] == 2 else present
        found["sensitivity"] = np.mean([mean(predicted == k, labels == k) for k in positives], 0)
        found["specificity"] = np.mean([mean(predicted != k, labels != k) for k in positives], 0)
        found["auroc"] = np.mean([_auroc(weights, labels == k, probabilities[:, k]) for k in positives], 0)
        identity = np.eye(probabilities.shape[1])
        confusion = np.tensordot(weights, identity[labels, :, None] * identity[predicted, None], 1)
        found["f1"] = f1_scores(confusion)[:, positives].mean(1)
    return found


def _by_area(weights: np.ndarray, confusions: np.ndarray, is_minority: np.ndarray) -> dict[str, np.ndarray]:
    """From each patch's (true, predicted) shares."""
    confusion = np.tensordot(weights, confusions, 1)
    right, true, found, total = confusion.diagonal(0, 1, 2), confusion.sum(2), confusion.sum(1), confusion.sum((1, 2))
    metrics, present = {"accuracy": right.sum(1) / total}, np.flatnonzero(confusions.sum((0, 2)))
    if is_minority.any():
        metrics["minority_recall"] = _by_area(weights[:, is_minority], confusions[is_minority], is_minority[:0])[
            "accuracy"
        ]
    if len(present) > 1:
        positives = [1] if confusions.shape[1] == 2 else present
        metrics["sensitivity"] = (right[:, positives] / true[:, positives]).mean(1)
        metrics["specificity"] = 1 - ((found - right)[:, positives] / (total[:, None] - true[:, positives])).mean(1)
        metrics["f1"] = f1_scores(confusion)[:, positives].mean(1)
    return metrics


def _auroc(weights: np.ndarray, is_positive: np.ndarray, values: np.ndarray) -> np.ndarray:
    order = np.flatnonzero(~is_positive)[np.argsort(values[~is_positive])]
    negatives_below = np.pad(weights[:, order].cumsum(1), ((0, 0), (1, 0)))
    # The mean of the two sides counts a tie as half.
    beaten = sum(
        negatives_below[:, np.searchsorted(values[order], values[is_positive], side)] for side in ("left", "right")
    )
    positives = weights[:, is_positive]
    return (positives * beaten / 2).sum(1) / positives.sum(1) / negatives_below[:, -1]
