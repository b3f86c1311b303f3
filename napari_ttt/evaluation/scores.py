"""Scores before and after adapting, with paired intervals.

Regions reuse a finite set of patches, so the bootstrap reweights both the patches and the assembled slides.
"""

import functools
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from napari_ttt.evaluation.trials import Condition, Trial
from napari_ttt.metrics import weighted_metrics

METRICS = ("accuracy", "sensitivity", "specificity", "auroc", "minority_recall", "loss", "f1")
_REPLICATES = 500


@dataclass(frozen=True)
class Estimate:
    """Each array holds the observed value, then its bootstrap replicates."""

    before: np.ndarray
    after: np.ndarray

    def __repr__(self) -> str:
        low, high = self.interval
        return f"Estimate(gain={self.gain:.4f}, interval=({low:.4f}, {high:.4f}))"

    @property
    def gain(self) -> float:
        return float(self.after[0] - self.before[0])

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the gain."""
        low, high = np.quantile((self.after - self.before)[1:], [0.025, 0.975])
        return float(low), float(high)


Scores = dict[str, Estimate]  # by metric; one that the condition's classes do not define is absent
ScoresByMethod = Mapping[str, Mapping[Condition, Scores]]


def score_conditions(trials: Iterable[Trial]) -> dict[Condition, Scores]:
    by_condition = defaultdict(list)
    for trial in trials:
        by_condition[trial.condition].append(trial)
    return {condition: _score(members) for condition, members in sorted(by_condition.items())}


def by_mix(by_condition: Mapping[Condition, Scores], mix: str) -> list[Scores]:
    return [scores for condition, scores in by_condition.items() if condition.mix == mix]


def mean_estimate(conditions: Iterable[Scores], metric: str = "accuracy") -> Estimate | None:
    """Average over the conditions that have the metric."""
    estimates = [scores[metric] for scores in conditions if metric in scores]
    if not estimates:
        return None
    return Estimate(np.mean([each.before for each in estimates], 0), np.mean([each.after for each in estimates], 0))


def _score(trials: Sequence[Trial]) -> Scores:
    patch_weights, slide_weights = _bootstrap_weights(trials)
    labels = np.concatenate([trial.labels for trial in trials])
    is_minority = np.concatenate([trial.labels != trial.region.dominant for trial in trials])
    is_minority &= trials[0].condition.mix == "minority"
    # Reweighting k slides gives (k − 1) / (k + 1) of their mean's variance.
    slide_count = max(2, min(Counter(trial.region.dominant for trial in trials).values()))
    widening = np.sqrt((slide_count + 1) / (slide_count - 1))

    def replicates(maps: list[np.ndarray]) -> dict[str, np.ndarray]:
        outputs = np.concatenate(maps)
        by_patch = weighted_metrics(patch_weights, labels, outputs, is_minority)
        by_slide = weighted_metrics(slide_weights, labels, outputs, is_minority)
        return {metric: by_patch[metric] + widening * (values - values[0]) for metric, values in by_slide.items()}

    before = replicates([trial.before for trial in trials])
    after = replicates([trial.after for trial in trials])
    return {metric: Estimate(before[metric], after[metric]) for metric in before}


def _bootstrap_weights(trials: Sequence[Trial]) -> tuple[np.ndarray, np.ndarray]:
    """Give two (1 + replicates, patches) arrays: one that reweights the patches, and one that reweights the slides."""
    data = trials[0].condition.data
    dominants = np.array([trial.region.dominant for trial in trials])
    trial_shares = np.array([_weights(f"{data} slide {trial.slide_number}") for trial in trials])
    for label in np.unique(dominants):  # each dominant class counts equally
        trial_shares[dominants == label] /= trial_shares[dominants == label].sum(0)
    by_patch = []
    by_slide = []
    for trial, trial_share in zip(trials, trial_shares, strict=True):
        patch_shares = np.array([_weights(f"{data} patch {patch}") for patch in trial.region.patches])
        patch_shares /= patch_shares.sum(0)
        by_patch.append(trial_share[0] * patch_shares)
        by_slide.append(trial_share * patch_shares[:, :1])
    return np.concatenate(by_patch).T, np.concatenate(by_slide).T


@functools.lru_cache(maxsize=20_000)
def _weights(key: str) -> np.ndarray:
    """Give 1, then Bayesian bootstrap weights. They depend on the key alone, which pairs conditions and methods."""
    return np.r_[1.0, np.random.default_rng(zlib.crc32(key.encode())).exponential(size=_REPLICATES)]
