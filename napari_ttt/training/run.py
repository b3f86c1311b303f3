"""From labelled patches to a finished, scored model."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from napari_ttt.data.labelled import Dataset
from napari_ttt.data.leakage import shares_slides, without_copies
from napari_ttt.data.split import split_off_validation
from napari_ttt.errors import Error, explaining_out_of_memory, option_name
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.models.reference import MIN_STRATUM_PATCHES
from napari_ttt.progress import Progress, silent
from napari_ttt.shift.profiling import build_profile, require_enough_to_profile
from napari_ttt.training.checkpoint import Checkpoint
from napari_ttt.training.digest import DataDigest, data_digest
from napari_ttt.training.encoders import untrained_model
from napari_ttt.training.loop import HistoryEntry, Trainer
from napari_ttt.training.pixelcnn import fit_pixelcnn
from napari_ttt.training.scoring import Score, score
from napari_ttt.training.settings import TrainingSettings

_EXPECT_LESS = "come from slides that were trained on, so expect less on other slides."


@dataclass(frozen=True, eq=False)
class FittedModel:
    model: Model
    patch_count: int  # that were trained on
    history: list[HistoryEntry]
    notes: list[str]  # which weights it has, and how to read their scores
    scores: dict[str, Score]  # by held-out set
    data_digest: DataDigest


@explaining_out_of_memory()
@torch.enable_grad()
def fit_model(
    name: str,
    data: Dataset,
    settings: TrainingSettings,
    runtime: Runtime,
    progress: Progress = silent,
    *,
    tests: Mapping[str, Dataset] | None = None,
    checkpoints: Path | None = None,
    on_validation: Callable[[list[HistoryEntry]], None] = lambda _: None,
) -> FittedModel:
    """It goes on from any checkpoint of the same run in `checkpoints`. `tests` are scored, and choose nothing."""
    tests = tests or {}
    digest = data_digest(data, tests)
    checkpoint = Checkpoint(checkpoints, settings.model_dump(), digest) if checkpoints else None
    training, validation = checked_split(data, settings)
    caveats = _caveats(training, validation, tests)
    model = untrained_model(name, data.classes, data.side_px, settings)
    trainer = Trainer(model, training, validation, settings, runtime)
    weights_note = trainer.run(progress, checkpoint, on_validation)
    pixelcnn = None
    if settings.pixelcnn_steps:
        steps = settings.pixelcnn_steps
        pixelcnn = fit_pixelcnn(training.patches, settings.mpp, steps, runtime, settings.seed, progress)
    model = replace(model, profile=build_profile(model.network, training, runtime, progress), pixelcnn=pixelcnn)
    scores = {title: score(model, test, runtime, progress) for title, test in tests.items()}
    if validation:
        scores["validation"] = score(model, validation, runtime, progress)
    return FittedModel(model, len(training), trainer.history, [weights_note, *caveats], scores, digest)


def _caveats(training: Dataset, validation: Dataset | None, tests: Mapping[str, Dataset]) -> list[str]:
    """Name the held-out sets that share slides with the training patches."""
    caveats = []
    if validation and shares_slides(validation, training):
        caveats.append(f"The validation patches {_EXPECT_LESS}")
    for title, test in tests.items():
        # Images with masks go by their file names, which often repeat in another folder.
        if test.masks is None and shares_slides(test, training):
            caveats.append(f"By their slides' names, patches of “{title}” {_EXPECT_LESS}")
            logging.getLogger("napari_ttt").warning("%s", caveats[-1])
    return caveats


def checked_split(data: Dataset, settings: TrainingSettings) -> tuple[Dataset, Dataset | None]:
    """Give the training and the validation patches, or refuse a split that these settings cannot work with."""
    training, validation = split_off_validation(data, settings.validation, settings.seed, settings.validation_by)
    _require_classes(training)
    require_enough_to_profile(training.patches)
    if validation:
        validation = without_copies(validation, training, "validation") or None
    validated = set(validation.labels.tolist()) if validation else set()
    absent = [name for label, name in enumerate(data.classes) if label not in validated]
    if not absent:
        return training, validation
    lack = f"no held-out patch is {', '.join(absent)}" if validation else "no patch is held out"
    if settings.swad or settings.keep == "best":
        raise Error(
            f"The weights are chosen by the validation loss, and {lack}: "
            f"raise {option_name('validation')}, or add a split column."
        )
    if settings.validation:
        logging.getLogger("napari_ttt").warning("The slides or regions are too few to validate on: %s.", lack)
    return training, validation


def _require_classes(data: Dataset) -> None:
    if len(data.classes) < 2:
        raise Error(
            f"Training needs at least two classes, and the patches have only {list(data.classes)}: add another."
        )
    counts = np.bincount(data.labels, minlength=len(data.classes))
    for name, count in zip(data.classes, counts, strict=True):
        if count < MIN_STRATUM_PATCHES:  # most likely a misspelt label, which would get a full share of every batch
            raise Error(
                f"The class {name!r} has {count} patches to train on and needs {MIN_STRATUM_PATCHES}: correct its "
                f"spelling, add patches, hold out fewer, or drop it from annotations with {option_name('class_map')}."
            )
