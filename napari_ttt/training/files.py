"""A training run's record and curves, beside the model's own files."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from napari_ttt.errors import Error, option_name
from napari_ttt.files import replacing
from napari_ttt.models.storage import write_model_folder
from napari_ttt.records import FORMAT_VERSION, Record, write_record
from napari_ttt.training.card import NETWORK_SETTINGS, public_source
from napari_ttt.training.digest import DataDigest
from napari_ttt.training.loop import HistoryEntry
from napari_ttt.training.run import FittedModel
from napari_ttt.training.settings import TrainingSettings

CURVES_FILE = "curves.png"
RECORD_FILE = "training.json"
_PANELS = {"primary": "Primary loss", "secondary": "Secondary loss", "accuracy": "Balanced accuracy"}


class FinishedRun(NamedTuple):
    history: list[HistoryEntry]
    scores: dict[str, Record]  # by held-out set


def save_fitted(fitted: FittedModel, settings: TrainingSettings, card: str, folder: Path) -> None:
    scores = {
        title: {"accuracy": score.accuracy, "balanced_accuracy": score.balanced_accuracy, "mean_f1": score.mean_f1}
        for title, score in fitted.scores.items()
    }
    record = {
        "format_version": FORMAT_VERSION,
        "settings": _public_settings(settings),
        "data_sha256": fitted.data_digest.outline,
        "content_sha256": fitted.data_digest.content,
        "scores": scores,
        "history": [_entry_as_record(entry) for entry in fitted.history],
    }

    def add_files(draft: Path) -> None:
        write_record(draft / RECORD_FILE, record)
        write_curves(draft, {"": fitted.history})

    write_model_folder(fitted.model, folder, card, add_files)


def read_finished_run(folder: Path, settings: TrainingSettings, digest: DataDigest) -> FinishedRun:
    """Read the record of a study's run, which must be of these settings and data."""
    try:
        record = json.loads((folder / RECORD_FILE).read_bytes())
        has_same_data = digest.matches(record["data_sha256"], record.get("content_sha256"))
        if has_same_data and record["settings"] == _public_settings(settings):
            return FinishedRun([_entry_from_record(entry) for entry in record["history"]], record["scores"])
    except (OSError, ValueError, LookupError, TypeError):
        pass
    raise Error(
        f"{folder} is not a run with these data and settings, and is never overwritten: "
        f"choose another {option_name('out')}."
    )


def _public_settings(settings: TrainingSettings) -> Record:
    values = settings.model_dump()
    return values | {name: public_source(values[name]) for name in NETWORK_SETTINGS if values[name]}


def _entry_as_record(entry: HistoryEntry) -> Record:
    """JSON has no NaN."""
    return {name: None if math.isnan(value) else value for name, value in entry._asdict().items()}


def _entry_from_record(record: Record) -> HistoryEntry:
    return HistoryEntry._make(np.nan if record[name] is None else record[name] for name in HistoryEntry._fields)


def write_curves(folder: Path, histories: Mapping[str, Sequence[HistoryEntry]]) -> None:
    """`histories` are by the name of each run."""
    figure = Figure((13, 3.8), layout="constrained")
    for axes, (quantity, title) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        for number, (run, history) in enumerate(histories.items()):
            _plot_run(axes, run, history, quantity, f"C{number}")
        axes.set(xlabel="Step", ylabel=title)
        if axes.has_data():
            axes.legend(fontsize=7)
    with replacing(folder, [CURVES_FILE]) as draft:
        figure.savefig(draft / CURVES_FILE, dpi=100)


def _plot_run(axes: Axes, run: str, history: Sequence[HistoryEntry], quantity: str, colour: str) -> None:
    steps = [entry.step for entry in history]
    for field, style, part in ((f"validation_{quantity}", ".-", "validation"), (quantity, ":", "training")):
        values = [getattr(entry, field, np.nan) for entry in history]  # there is no training accuracy
        if not np.isnan(values).all():
            axes.plot(steps, values, style, color=colour, label=f"{run} {part}".strip())
    pretraining = [entry.step for entry in history if entry.is_pretraining]
    if pretraining:
        axes.axvline(pretraining[-1], color="grey", linewidth=1, label="end of pretraining")
