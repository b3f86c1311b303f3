"""Keeping features from the pass that makes a class map."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.outputs import Outputs, in_order
from napari_ttt.inference.patches import Patches
from napari_ttt.inference.prediction import Prediction
from napari_ttt.inference.runtime import Runtime
from napari_ttt.inference.slide_patches import SlidePatches
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network
from napari_ttt.progress import Progress, Step, silent
from napari_ttt.shift.verdict import Sample

MAX_PATCHES = 1000  # as in the paper


@dataclass(frozen=True, eq=False)
class Seen(Sample):
    independent: int  # how many separate patches the sample's overlapping ones amount to


def sample_of(patches: Patches) -> Patches:
    return patches.subset(patches.sample_indices(MAX_PATCHES, seed=0))


class Survey:
    """Collects the features of a sample, chosen beforehand, from chunks that come in any order."""

    def __init__(self, patches: Patches) -> None:
        self._is_wanted = np.zeros(len(patches), bool)
        self._is_wanted[patches.sample_indices(MAX_PATCHES, seed=0)] = True
        self._independent = min(patches.independent_count, MAX_PATCHES)
        self._parts: list[tuple[np.ndarray, Outputs]] = []

    def add(self, indices: np.ndarray, outputs: Outputs) -> None:
        if (rows := self._is_wanted[indices]).any():
            self._parts.append((indices[rows], outputs.take(rows)))

    def seen(self) -> Seen:
        outputs = in_order(self._parts)
        return Seen(outputs.features, outputs.kinds, min(self._independent, len(outputs.kinds)))


def classify_and_survey(
    patches: Patches, network: Network, runtime: Runtime, progress: Progress = silent, layers: Sequence[str] = ()
) -> tuple[np.ndarray, Seen]:
    """(patches, cells, classes) probabilities and a sample's features, at the network's stages and further `layers`.

    A patch on a damaged tile has NaN.
    """
    watching = network.also_watching(layers)
    survey, done = Survey(patches), 0
    cells = patches.layout.cells**2 if patches.layout else 1
    probabilities = np.full((len(patches), cells, network.class_count), np.nan, np.float32)
    for indices, outputs in engine_for(watching, runtime).stream(patches, watching.layers):
        probabilities[indices] = outputs.by_cell
        survey.add(indices, outputs)
        done += len(indices)
        progress(Step("Classifying", done, len(patches)))
    return probabilities, survey.seen()


def predict_and_survey(
    patches: SlidePatches, model: Model, runtime: Runtime, progress: Progress = silent
) -> tuple[Prediction, Seen]:
    probabilities, seen = classify_and_survey(patches, model.network, runtime, progress)
    intact = np.flatnonzero(~np.isnan(probabilities[:, 0, 0]))
    return Prediction.of_intact(patches, model.classes, intact, probabilities[intact]), seen
