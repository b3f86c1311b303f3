"""From labelled patches to a finished, scored model."""

from dataclasses import replace

import numpy as np

from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.labelled import LabelledPatches
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.models.profile import MIN_KIND_PATCHES
from napari_ttt.progress import Progress, silent
from napari_ttt.training.card import Score
from napari_ttt.training.density import fit_density
from napari_ttt.training.joint import fit, untrained_network
from napari_ttt.training.profiling import build_profile
from napari_ttt.training.settings import TrainingSettings


@explaining_out_of_memory()
def train(
    name: str,
    data: LabelledPatches,
    settings: TrainingSettings,
    runtime: Runtime,
    progress: Progress = silent,
) -> Model:
    if len(data.classes) < 2:
        raise Error(f"The patches are all of one class, {data.classes[0]!r}: training needs at least two.")
    for label, count in zip(data.classes, np.bincount(data.labels, minlength=len(data.classes)), strict=True):
        if count < MIN_KIND_PATCHES:  # most likely a misspelt label, which would get a full share of every batch
            raise Error(
                f"The class {label!r} has {count} patches to train on and needs {MIN_KIND_PATCHES}: "
                "correct its spelling, add patches, or hold out fewer."
            )
    model = Model(name, *untrained_network(data, settings))
    fit(model.network, data, settings, runtime, progress)
    density = None
    if settings.pixelcnn_steps:
        density = fit_density(data.patches, settings.mpp, settings.pixelcnn_steps, runtime, settings.seed, progress)
    return replace(model, profile=build_profile(model.network, data, runtime, progress), density=density)


@explaining_out_of_memory()
def score(name: str, model: Model, data: LabelledPatches, runtime: Runtime, progress: Progress = silent) -> Score:
    probabilities = engine_for(model.network, runtime).classify(data.patches, progress=progress).probabilities
    return Score(name, data.labels, probabilities.argmax(1))
