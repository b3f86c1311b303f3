"""Scores before and after adapting, with paired intervals.

Regions reuse a finite set of patches, so the bootstrap reweights both the patches and the assembled slides.
"""

import functools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from napari_ttt.evaluation.trials import Cell, Trial
from napari_ttt.training.overlap import f1_scores

METRICS = ("accuracy", "sensitivity", "specificity", "auroc", "minority_recall", "loss", "f1")
_REPLICATES = 500


@dataclass(frozen=True)
class Estimate:
    """Each array holds the observed value, then its bootstrap replicates."""

    before: np.ndarray
    after: np.ndarray

    @property
    def gain(self) -> float:
        return float(self.after[0] - self.before[0])

    @property
    def interval(self) -> tuple[float, float]:
        """95%, of the gain."""
        low, high = np.quantile((self.after - self.before)[1:], [0.025, 0.975])
        return float(low), float(high)


Scores = dict[str, Estimate]  # by metric; one that the cell's classes do not define is absent


def score_cells(trials: Iterable[Trial]) -> dict[Cell, Scores]:
    by_cell = defaultdict(list)
    for trial in trials:
        by_cell[trial.cell].append(trial)
    return {cell: _score(members) for cell, members in sorted(by_cell.items())}


def pool(cells: Iterable[Scores], metric: str = "accuracy") -> Estimate | None:
    """The mean over the cells that have the metric."""
    estimates = [scores[metric] for scores in cells if metric in scores]
    if not estimates:
        return None
    return Estimate(np.mean([each.before for each in estimates], 0), np.mean([each.after for each in estimates], 0))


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


def _score(trials: Sequence[Trial]) -> Scores:
    data = trials[0].cell.data
    dominants = np.array([trial.region.dominant for trial in trials])
    shares = np.array([_weights(f"{data} slide {trial.slide_number}") for trial in trials])
    for label in np.unique(dominants):  # each dominant class counts equally
        shares[dominants == label] /= shares[dominants == label].sum(0)
    by_patch, by_slide = [], []
    for trial, share in zip(trials, shares, strict=True):
        patches = np.array([_weights(f"{data} patch {patch}") for patch in trial.region.patches])
        patches /= patches.sum(0)
        by_patch.append(share[0] * patches)
        by_slide.append(share * patches[:, :1])
    labels = np.concatenate([trial.labels for trial in trials])
    is_minority = np.concatenate(
        [(each.labels != each.region.dominant) & (each.cell.mix == "minority") for each in trials]
    )
    # Reweighting k slides gives (k − 1) / (k + 1) of their mean's variance.
    k = max(2, np.unique(dominants, return_counts=True)[1].min())
    widening = np.sqrt((k + 1) / (k - 1))

    def replicates(maps: list[np.ndarray]) -> dict[str, np.ndarray]:
        patchwise, slidewise = (
            weighted_metrics(np.concatenate(weights).T, labels, np.concatenate(maps), is_minority)
            for weights in (by_patch, by_slide)
        )
        return {name: patchwise[name] + widening * (values - values[0]) for name, values in slidewise.items()}

    before, after = replicates([trial.before for trial in trials]), replicates([trial.after for trial in trials])
    return {metric: Estimate(before[metric], after[metric]) for metric in before}


@functools.lru_cache(maxsize=20_000)
def _weights(key: str) -> np.ndarray:
    """1, then Bayesian bootstrap weights. They depend on the key alone, which pairs all cells and methods."""
    return np.r_[1.0, np.random.default_rng(zlib.crc32(key.encode())).exponential(size=_REPLICATES)]
