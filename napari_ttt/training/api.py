"""Training a model into a folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from napari_ttt.data.settings import PathLike, RunSettings, require_known
from napari_ttt.errors import Error, explaining_out_of_memory, option_name
from napari_ttt.files import explaining_unusable_paths, require_vacant
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.models.loading import load_model
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, silent
from napari_ttt.training.card import model_card, public_command
from napari_ttt.training.checkpoint import unfinished_folder
from napari_ttt.training.files import CURVES_FILE, save_fitted, write_curves
from napari_ttt.training.inputs import TrainingInputs, read_inputs
from napari_ttt.training.loop import HistoryEntry
from napari_ttt.training.run import FittedModel, fit_model
from napari_ttt.training.scoring import Score
from napari_ttt.training.settings import DataSettings, JobSettings, TrainingSettings

_STUDY_FUNCTIONS = {"sweep": "sweep_task_weight", "leave_one_domain_out": "leave_one_domain_out"}


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """What `train` made. Printed, it gives a line for each held-out set."""

    model: Model
    folder: Path
    scores: dict[str, Score]  # by held-out set
    history: list[HistoryEntry] = field(repr=False)

    def __str__(self) -> str:
        return "\n".join(f"{title}: {score}" for title, score in self.scores.items())


@explaining_out_of_memory()
@explaining_unusable_paths()
def train(
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    mpp: float | None = None,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> TrainingResult:
    """Train a patch classifier or a U-Net, and save it with its profile and its card.

    If the run is stopped, the same call goes on from the last validation.

    Parameters
    ----------
    data : path or list of paths
        A folder of class folders, a CSV list of patches, slides with `annotations`, or images with masks.
    out : path
        The model folder to make. One that holds anything is refused before the work.
    mpp : float
        The µm per pixel of the patches, or at which to cut them. Only a preset that cuts slides can stand in for it.
    device, precision : str, optional
        As in `predict`.
    progress : callable, optional
        It is called after each step. Raise from it to stop.
    **settings
        Any option of ``napari-ttt train`` but the two studies, with underscores for hyphens. The main ones are:

        - the recipe: `preset`, `steps`, `batch_size`, `encoder`, `weights`, `task`, `miro`, `swad` and `seed`;
        - slides: `annotations`, `patch_px`, `stride`, `slide_mpp` and `class_map`, such as ``{"ink": None}``;
        - a U-Net: ``segment=True``, `masks` and `classes`, which is a list of names or ``{value: name}``;
        - what is held out: `validation`, `test` (a path) and `test_slides` (names);
        - others: `domains`, `translate` (a translator's folder) and `credit`.

    Returns
    -------
    TrainingResult
        `.model` is the saved model, and `.history` holds the losses at each validation. `.scores` has an entry for each
        of "validation", "test set", "test slides" and "test" that was held out, with `.accuracy`,
        `.balanced_accuracy`, `.mean_f1`, `.recalls`, `.f1s` and `.confusion`.

    Examples
    --------
    >>> result = ttt.train("patches.csv", "my-model", mpp=0.5, test_slides=["03"])  # doctest: +SKIP
    >>> result.scores["test slides"].balanced_accuracy  # doctest: +SKIP
    >>> prediction = ttt.predict(slide, result.model, region)  # doctest: +SKIP
    """
    for option, function in _STUDY_FUNCTIONS.items():
        if option in settings:
            raise Error(f"train makes one model and takes no {option}=: call {function} for that study.")
    keywords = dict(data=data, out=out, mpp=mpp, device=device, precision=precision, progress=progress, **settings)
    job = TrainingJob.from_keywords("train", keywords)
    require_vacant(job.out)
    fitted = job.train_into(job.out, job.read_inputs())
    return TrainingResult(load_model(job.out.resolve()), job.out, fitted.scores, fitted.history)


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """A checked call to train one model, or the models of a study."""

    paths: list[Path]
    out: Path
    data_settings: DataSettings
    settings: TrainingSettings
    runtime: Runtime
    progress: Progress
    command: str  # that would do the same, for the card
    credit: str | None

    @classmethod
    def from_keywords(
        cls, function: str, keywords: Mapping[str, Any], study: Mapping[str, object] | None = None
    ) -> Self:
        """`study` holds the command's option for a study, which only the card needs."""
        require_known(function, keywords, JobSettings, RunSettings, DataSettings, TrainingSettings)
        job = JobSettings.from_keywords(keywords)
        run = RunSettings.from_keywords(keywords)
        data_settings = DataSettings.from_keywords(keywords)
        given = {name: value for name, value in keywords.items() if value is not None}
        settings = TrainingSettings.from_preset(job.preset, given)
        _require_scale_and_size(given, data_settings, settings)
        options = {
            "device": run.device,
            "precision": run.precision,
            **data_settings.model_dump(exclude_defaults=True),
            **job.model_dump(exclude={"data"}),
            **(study or {}),
            **{name: getattr(settings, name) for name in given if name in TrainingSettings.model_fields},
        }
        command = public_command(len(job.data), options)
        runtime = choose_runtime(run.device, run.precision)
        return cls(job.data, job.out, data_settings, settings, runtime, run.progress, command, job.credit)

    def read_inputs(self) -> TrainingInputs:
        return read_inputs(self.paths, self.data_settings, self.settings)

    def train_into(self, folder: Path, inputs: TrainingInputs) -> FittedModel:
        with unfinished_folder(folder, CURVES_FILE) as unfinished:
            fitted = fit_model(
                folder.resolve().name,
                inputs.data,
                inputs.settings,
                self.runtime,
                self.progress,
                tests=inputs.tests,
                checkpoints=unfinished,
                on_validation=lambda history: write_curves(unfinished, {"": history}),
            )
            save_fitted(fitted, inputs.settings, model_card(fitted, self.runtime, self.command, self.credit), folder)
        return fitted


def _require_scale_and_size(given: Mapping[str, Any], data_settings: DataSettings, settings: TrainingSettings) -> None:
    """A preset's scale is for slides and its resizing is for files, so here it matters what the user gave."""
    if data_settings.annotations:
        if settings.patch_px is None or "resize" in given:
            raise Error(
                f"Patches are cut from slides at a size: give {option_name('patch_px')}, such as 224, "
                f"and no {option_name('resize')}."
            )
    elif not settings.segment and "mpp" not in given:
        raise Error(f"A preset's µm/px is for cutting slides: give the patches' own with {option_name('mpp')}.")
