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
from napari_ttt.metrics import weighted_metrics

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
