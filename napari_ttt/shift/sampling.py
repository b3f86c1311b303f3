"""The sample of a region's features from which its shift is measured."""

from collections.abc import Sequence

import numpy as np

from napari_ttt.data.patches import Patches
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.outputs import Outputs, in_order
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.models.reference import FeatureSample
from napari_ttt.progress import Progress, silent

MAX_PATCHES = 1000  # as in Stacke et al. 2021


def sample_of(patches: Patches) -> Patches:
    return patches.subset(patches.sample_indices(MAX_PATCHES, seed=0))


class FeatureSampler:
    """Keeps the features of `sample_of(patches)` from a pass over all of them, whose chunks come in any order."""

    def __init__(self, patches: Patches) -> None:
        self._is_wanted = np.zeros(len(patches), bool)
        self._is_wanted[patches.sample_indices(MAX_PATCHES, seed=0)] = True
        self._independent_count = patches.independent_count
        self._parts: list[tuple[np.ndarray, Outputs]] = []

    def add(self, indices: np.ndarray, outputs: Outputs) -> None:
        rows = self._is_wanted[indices]
        if rows.any():
            self._parts.append((indices[rows], outputs.take(rows)))

    def finish(self) -> FeatureSample:
        return _as_sample(in_order(self._parts), self._independent_count)


def sample_features(
    patches: Patches, model: Model, runtime: Runtime, progress: Progress = silent, layers: Sequence[str] = ()
) -> tuple[FeatureSample, np.ndarray]:
    """At the model's stages and further `layers`, of a source that is a sample already. Also which were intact."""
    watching = model.network.also_watching(layers)
    outputs = engine_for(watching, runtime).classify(patches, watching.layers, progress)
    return _as_sample(outputs, patches.independent_count), outputs.indices


def _as_sample(outputs: Outputs, independent_count: int) -> FeatureSample:
    return FeatureSample(outputs.features, outputs.strata, min(independent_count, len(outputs.strata)))
