"""From labelled patches to a finished, scored model."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_ttt.data.labelled import Dataset
from napari_ttt.data.split import split_off_validation
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.models.reference import MIN_STRATUM_PATCHES
from napari_ttt.progress import Progress, silent
from napari_ttt.shift.profiling import build_profile, require_enough_to_profile
from napari_ttt.training.card import Score
from napari_ttt.training.checkpoint import Checkpoint
from napari_ttt.training.digest import DataDigest, data_digest
from napari_ttt.training.encoders import untrained_model
from napari_ttt.training.loop import Check, Trainer
from napari_ttt.training.overlap import confusions
from napari_ttt.training.pixelcnn import fit_pixelcnn
from napari_ttt.training.settings import TrainingSettings

VALIDATION = "validation"


@dataclass(frozen=True, eq=False)
class Trained:
    model: Model
    patch_count: int
    history: list[Check]
    kept: str  # which weights it has, and how to read their scores
    scores: list[Score]
    data_digest: DataDigest


@explaining_out_of_memory()
def train(
    name: str,
    data: Dataset,
    settings: TrainingSettings,
    runtime: Runtime,
    progress: Progress = silent,
    *,
    tests: Mapping[str, Dataset] | None = None,
    checkpoints: Path | None = None,
    on_check: Callable[[list[Check]], None] = lambda _: None,
) -> Trained:
    """It goes on from any checkpoint of the same run in `checkpoints`. `tests` are scored, and choose nothing."""
    digest = data_digest(data, tests or {})
    checkpoint = Checkpoint(checkpoints, settings.model_dump(), digest) if checkpoints else None
    data, validation = checked_split(data, settings)
    model = untrained_model(name, data.classes, data.side_px, settings)
    trainer = Trainer(model, data, validation, settings, runtime)
    kept = trainer.run(progress, checkpoint, on_check)
    if validation and (set(validation.slides) & set(data.slides)) - {""}:
        kept += " The validation patches come from slides that were trained on, so expect less on other slides."
    pixelcnn = None
    if settings.pixelcnn_steps:
        pixelcnn = fit_pixelcnn(data.patches, settings.mpp, settings.pixelcnn_steps, runtime, settings.seed, progress)
    model = replace(model, profile=build_profile(model.network, data, runtime, progress), pixelcnn=pixelcnn)
    held_out = {f"{title} (test)" if title == VALIDATION else title: each for title, each in (tests or {}).items()}
    held_out |= {VALIDATION: validation} if validation else {}
    scores = [score(title, model, patches, runtime, progress) for title, patches in held_out.items()]
    return Trained(model, len(data), trainer.history, kept, scores, digest)


@explaining_out_of_memory()
def score(name: str, model: Model, data: Dataset, runtime: Runtime, progress: Progress = silent) -> Score:
    if data.masks is not None:
        return Score(name, len(data), confusions(model, data.patches, data.masks, runtime, progress).sum(0))
    outputs = engine_for(model.network, runtime).classify(data.patches, progress=progress)
    confusion = np.zeros((len(model.classes),) * 2)
    np.add.at(confusion, (data.labels[outputs.indices], outputs.probabilities.argmax(1)), 1)
    return Score(name, len(outputs.indices), confusion)


def checked_split(data: Dataset, settings: TrainingSettings) -> tuple[Dataset, Dataset | None]:
    data, validation = split_off_validation(data, settings.validation, settings.seed, settings.validation_by)
    _require_classes(data)
    require_enough_to_profile(data.patches)
    present = set() if validation is None else set(validation.labels.tolist())
    if absent := [name for label, name in enumerate(data.classes) if label not in present]:
        lack = "no patch is held out" if validation is None else f"no held-out patch is {', '.join(absent)}"
        if settings.swad or settings.keep == "best":
            raise Error(
                f"The weights are chosen by the validation loss, and {lack}: raise --validation, or add a split column."
            )
        if settings.validation:
            logging.getLogger("napari_ttt").warning("The slides or regions are too few to validate on: %s.", lack)
    return data, validation


def _require_classes(data: Dataset) -> None:
    if len(data.classes) < 2:
        raise Error(
            f"Training needs at least two classes, and the patches have only {list(data.classes)}: add another."
        )
    for label, count in zip(data.classes, np.bincount(data.labels, minlength=len(data.classes)), strict=True):
        if count < MIN_STRATUM_PATCHES:  # most likely a misspelt label, which would get a full share of every batch
            raise Error(
                f"The class {label!r} has {count} patches to train on and needs {MIN_STRATUM_PATCHES}: "
                "correct its spelling, add patches, hold out fewer, or drop it with --class-map NAME=."
            )
