"""Accuracy, recall, AUROC and F1, from labels or from confusion matrices."""

import numpy as np

_MIN_PROBABILITY = 1e-12  # keeps the loss finite


def confusion_matrix(true: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    """Count each pair of labels, as (true class, predicted class). Every label must be a class's index."""
    pairs = np.ravel_multi_index((np.asarray(true, int), np.asarray(predicted, int)), (class_count, class_count))
    return np.bincount(pairs, minlength=class_count**2).reshape(class_count, class_count)


def recalls(confusion: np.ndarray) -> np.ndarray:
    """Give each class's recall, from (..., true, predicted). It is NaN for a class that is not there."""
    with np.errstate(invalid="ignore"):
        return confusion.diagonal(0, -2, -1) / confusion.sum(-1)


def f1_scores(confusion: np.ndarray) -> np.ndarray:
    """Give each class's F1, from (..., true, predicted). It is NaN for a class that is neither there nor found."""
    with np.errstate(invalid="ignore"):
        return 2 * confusion.diagonal(0, -2, -1) / (confusion.sum(-1) + confusion.sum(-2))


def accuracy(confusion: np.ndarray) -> np.ndarray:
    """Give the share that is right, from (..., true, predicted)."""
    return confusion.diagonal(0, -2, -1).sum(-1) / confusion.sum((-2, -1))


def weighted_metrics(
    weights: np.ndarray, labels: np.ndarray, probabilities: np.ndarray, is_minority: np.ndarray
) -> dict[str, np.ndarray]:
    """Give each metric a value for each row of `weights`, which weighs the patches.

    `probabilities` is (patches, classes) or, for a segmenter, each patch's confusion matrix by area. With two classes
    the second is positive, and with more each is in turn. A metric that these classes do not define is left out.
    """
    if probabilities.ndim == 3:
        return _confusion_metrics(weights, probabilities, is_minority)
    one_hot = np.eye(probabilities.shape[1])
    confusions = one_hot[labels, :, None] * one_hot[probabilities.argmax(1), None]
    metrics = _confusion_metrics(weights, confusions, is_minority)
    losses = -np.log(probabilities[np.arange(len(labels)), labels].clip(min=_MIN_PROBABILITY))
    metrics["loss"] = weights @ losses / weights.sum(1)
    positives = _positive_classes(confusions)
    if positives:
        aurocs = [_auroc(weights, labels == label, probabilities[:, label]) for label in positives]
        metrics["auroc"] = np.mean(aurocs, 0)
    return metrics


def _confusion_metrics(weights: np.ndarray, confusions: np.ndarray, is_minority: np.ndarray) -> dict[str, np.ndarray]:
    """`confusions` holds a (true, predicted) matrix for each patch."""
    confusion = np.tensordot(weights, confusions, 1)
    metrics = {"accuracy": accuracy(confusion)}
    if is_minority.any():
        metrics["minority_recall"] = accuracy(np.tensordot(weights[:, is_minority], confusions[is_minority], 1))
    positives = _positive_classes(confusions)
    if positives:
        false_positives = confusion.sum(1) - confusion.diagonal(0, 1, 2)
        negatives = confusion.sum((1, 2))[:, None] - confusion.sum(2)
        metrics["sensitivity"] = recalls(confusion)[:, positives].mean(1)
        metrics["specificity"] = 1 - (false_positives[:, positives] / negatives[:, positives]).mean(1)
        metrics["f1"] = f1_scores(confusion)[:, positives].mean(1)
    return metrics


def _positive_classes(confusions: np.ndarray) -> list[int]:
    """There is none where the patches are all of one class, since nothing would be negative."""
    present = np.flatnonzero(confusions.sum((0, 2))).tolist()
    if len(present) < 2:
        return []
    return [1] if confusions.shape[1] == 2 else present


def _auroc(weights: np.ndarray, is_positive: np.ndarray, values: np.ndarray) -> np.ndarray:
    negatives = np.flatnonzero(~is_positive)[np.argsort(values[~is_positive])]
    weight_below = np.pad(weights[:, negatives].cumsum(1), ((0, 0), (1, 0)))
    beaten = weight_below[:, np.searchsorted(values[negatives], values[is_positive], "left")]
    beaten_or_tied = weight_below[:, np.searchsorted(values[negatives], values[is_positive], "right")]
    wins = (beaten + beaten_or_tied) / 2  # a tie counts as half
    positive_weights = weights[:, is_positive]
    return (positive_weights * wins).sum(1) / positive_weights.sum(1) / weight_below[:, -1]
