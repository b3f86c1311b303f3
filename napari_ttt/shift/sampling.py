"""Keeping features from the pass that makes a class map."""

from collections.abc import Sequence

import numpy as np

from napari_ttt.data.patches import Patches
from napari_ttt.data.slide_patches import SlidePatches
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.outputs import Outputs, in_order
from napari_ttt.inference.prediction import Prediction
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network
from napari_ttt.models.reference import FeatureSample
from napari_ttt.progress import Progress, ProgressUpdate, silent

MAX_PATCHES = 1000  # as in the paper


def sample_of(patches: Patches) -> Patches:
    return patches.subset(patches.sample_indices(MAX_PATCHES, seed=0))


class FeatureSampler:
    """Collects the features of a sample, chosen beforehand, from chunks that come in any order."""

    def __init__(self, patches: Patches) -> None:
        self._is_wanted = np.zeros(len(patches), bool)
        self._is_wanted[patches.sample_indices(MAX_PATCHES, seed=0)] = True
        self._independent = min(patches.independent_count, MAX_PATCHES)
        self._parts: list[tuple[np.ndarray, Outputs]] = []

    def add(self, indices: np.ndarray, outputs: Outputs) -> None:
        if (rows := self._is_wanted[indices]).any():
            self._parts.append((indices[rows], outputs.take(rows)))

    def seen(self) -> FeatureSample:
        outputs = in_order(self._parts)
        return FeatureSample(outputs.features, outputs.strata, min(self._independent, len(outputs.strata)))


def classify_and_survey(
    patches: Patches, network: Network, runtime: Runtime, progress: Progress = silent, layers: Sequence[str] = ()
) -> tuple[np.ndarray, FeatureSample]:
    """(patches, cells, classes) probabilities and a sample's features, at the network's stages and further `layers`.

    A patch on a damaged tile has NaN.
    """
    watching = network.also_watching(layers)
    survey, done = FeatureSampler(patches), 0
    cells = patches.layout.cells**2 if patches.layout else 1
    probabilities = np.full((len(patches), cells, network.class_count), np.nan, np.float32)
    for indices, outputs in engine_for(watching, runtime).stream(patches, watching.layers):
        probabilities[indices] = outputs.by_cell
        survey.add(indices, outputs)
        done += len(indices)
        progress(ProgressUpdate("Classifying", done, len(patches)))
    return probabilities, survey.seen()


def predict_and_survey(
    patches: SlidePatches, model: Model, runtime: Runtime, progress: Progress = silent
) -> tuple[Prediction, FeatureSample]:
    probabilities, seen = classify_and_survey(patches, model.network, runtime, progress)
    intact = np.flatnonzero(~np.isnan(probabilities[:, 0, 0]))
    return Prediction.of_intact(patches, model.classes, intact, probabilities[intact]), seen


def sample_features(
    patches: Patches, model: Model, runtime: Runtime, progress: Progress = silent, layers: Sequence[str] = ()
) -> tuple[FeatureSample, np.ndarray]:
    """At the model's stages and further `layers`, of a source that is a sample already. Also which were intact."""
    watching = model.network.also_watching(layers)
    outputs = engine_for(watching, runtime).classify(patches, watching.layers, progress)
    independent_count = min(patches.independent_count, len(outputs.indices))
    return FeatureSample(outputs.features, outputs.strata, independent_count), outputs.indices
