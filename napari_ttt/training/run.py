"""From labelled patches to a finished, scored model."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.labelled import LabelledPatches
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.models.profile import MIN_KIND_PATCHES
from napari_ttt.progress import Progress, silent
from napari_ttt.training.card import Score
from napari_ttt.training.checkpoint import Checkpoint
from napari_ttt.training.density import fit_density
from napari_ttt.training.encoders import untrained_model
from napari_ttt.training.loop import Check, Trainer
from napari_ttt.training.profiling import build_profile
from napari_ttt.training.settings import TrainingSettings
from napari_ttt.training.split import split_off_validation

VALIDATION = "validation"


@dataclass(frozen=True, eq=False)
class Trained:
    model: Model
    patch_count: int
    history: list[Check]
    kept: str  # which weights it has
    scores: list[Score]


@explaining_out_of_memory()
def train(
    name: str,
    data: LabelledPatches,
    settings: TrainingSettings,
    runtime: Runtime,
    progress: Progress = silent,
    *,
    tests: Mapping[str, LabelledPatches] | None = None,
    checkpoints: Path | None = None,
    on_check: Callable[[list[Check]], None] = lambda _: None,
) -> Trained:
    """It goes on from any checkpoint of the same run in `checkpoints`. `tests` are scored, and choose nothing."""
    data, validation = split_off_validation(data, settings.validation, settings.seed, settings.validation_by)
    _require_classes(data)
    model = untrained_model(name, data.classes, data.side_px, settings)
    recipe = {**settings.model_dump(), "data": _digest(data, runtime)}
    trainer = Trainer(model, data, validation, settings, runtime)
    kept = trainer.run(progress, Checkpoint(checkpoints, recipe) if checkpoints else None, on_check)
    density = None
    if settings.pixelcnn_steps:
        density = fit_density(data.patches, settings.mpp, settings.pixelcnn_steps, runtime, settings.seed, progress)
    model = replace(model, profile=build_profile(model.network, data, runtime, progress), density=density)
    held_out = {**(tests or {}), **({VALIDATION: validation} if validation else {})}
    scores = [score(title, model, patches, runtime, progress) for title, patches in held_out.items()]
    return Trained(model, len(data), trainer.history, kept, scores)


@explaining_out_of_memory()
def score(name: str, model: Model, data: LabelledPatches, runtime: Runtime, progress: Progress = silent) -> Score:
    outputs = engine_for(model.network, runtime).classify(data.patches, progress=progress)
    return Score(name, data.labels[outputs.indices], outputs.probabilities.argmax(1))


def _require_classes(data: LabelledPatches) -> None:
    if len(data.classes) < 2:
        raise Error(
            f"Training needs at least two classes, and the patches have only {list(data.classes)}: add another."
        )
    for label, count in zip(data.classes, np.bincount(data.labels, minlength=len(data.classes)), strict=True):
        if count < MIN_KIND_PATCHES:  # most likely a misspelt label, which would get a full share of every batch
            raise Error(
                f"The class {label!r} has {count} patches to train on and needs {MIN_KIND_PATCHES}: "
                "correct its spelling, add patches, or hold out fewer."
            )


def _digest(data: LabelledPatches, runtime: Runtime) -> str:
    """Of the labels and a few patches, so that the data may move between a run's two halves."""
    _, pixels = data.patches.read_intact(data.patches.sample_indices(8, seed=0), runtime.device)
    content = b"" if pixels is None else pixels.cpu().numpy().tobytes()
    return hashlib.sha256(repr(data.classes).encode() + data.labels.tobytes() + content).hexdigest()
