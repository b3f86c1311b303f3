"""A training run's folder, and the tables and curves of several runs."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_ttt.errors import Error
from napari_ttt.files import new_folder, replacing
from napari_ttt.models.storage import write_model_folder
from napari_ttt.records import FORMAT_VERSION, Record, write_record
from napari_ttt.tables import as_cell_text, number_cell, write_table
from napari_ttt.training.card import public_source
from napari_ttt.training.digest import DataDigest
from napari_ttt.training.loop import Check, best_check
from napari_ttt.training.run import Trained
from napari_ttt.training.settings import TrainingSettings

CURVES_FILE, _RECORD, _STUDY = "curves.png", "training.json", "study.json"
_PANELS = {"primary": "Primary loss", "secondary": "Secondary loss", "accuracy": "Balanced accuracy"}


def save_trained(trained: Trained, settings: TrainingSettings, card: str, folder: Path) -> None:
    def add(draft: Path) -> None:
        history = [
            {name: None if value != value else value for name, value in each._asdict().items()}
            for each in trained.history
        ]
        scores = {
            each.name: {"accuracy": each.accuracy, "balanced_accuracy": each.balanced_accuracy, "mean_f1": each.mean_f1}
            for each in trained.scores
        }
        record = {
            "format_version": FORMAT_VERSION,
            "settings": _public_settings(settings),
            "data_sha256": trained.data_digest.outline,
            "content_sha256": trained.data_digest.content,
            "scores": scores,
            "history": history,
        }
        write_record(draft / _RECORD, record)
        write_curves(draft, {"": trained.history})

    write_model_folder(trained.model, folder, card, add)


def _public_settings(settings: TrainingSettings) -> Record:
    networks = {
        "encoder": public_source(settings.encoder),
        "oracle": settings.oracle and public_source(settings.oracle),
    }
    return settings.model_dump() | networks


def read_trained(folder: Path, settings: TrainingSettings, digest: DataDigest) -> Record | None:
    """The record of a finished run of a study, so that it is not run again."""
    if not folder.exists():
        return None
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        has_same_data = digest.matches(record["data_sha256"], record.get("content_sha256"))
        if has_same_data and record["settings"] == _public_settings(settings):
            checks = (
                [np.nan if each[name] is None else each[name] for name in Check._fields] for each in record["history"]
            )
            return {**record, "history": list(map(Check._make, checks))}
    except (OSError, ValueError, LookupError, TypeError):
        pass
    raise Error(f"{folder} is not a run with these data and settings, and is never overwritten: choose another --out.")


def begin_study(folder: Path, runs: Sequence[Path]) -> None:
    """Marks a vacant folder as a study's. Its tables may be made again only with every run that they have had."""
    if not (folder / _STUDY).is_file():
        with new_folder(folder) as draft:
            write_record(draft / _STUDY, {"format_version": FORMAT_VERSION})
    finished = [*folder.glob(f"lambda-*/{_RECORD}"), *folder.glob(f"*-without-*/seed-*/{_RECORD}")]
    if left_out := sorted({path.parent for path in finished} - set(runs)):
        raise Error(
            f"{left_out[0]} is a run of this study, and the new table would lose it: "
            "give every earlier weight or seed too, or choose another --out."
        )


def write_curves(folder: Path, histories: Mapping[str, Sequence[Check]]) -> None:
    figure = Figure((13, 3.8), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        for number, (run, history) in enumerate(histories.items()):
            steps = [check.step for check in history]
            for field, style, kind in ((f"validation_{name}", ".-", "validation"), (name, ":", "training")):
                values = [getattr(check, field, np.nan) for check in history]
                if not np.isnan(values).all():
                    axes.plot(steps, values, style, color=f"C{number}", label=f"{run} {kind}".strip())
            for check in [check for check in history if check.is_pretraining][-1:]:
                axes.axvline(check.step, color="grey", linewidth=1, label="end of pretraining")
        axes.set(xlabel="Step", ylabel=title)
        if axes.has_data():
            axes.legend(fontsize=7)
    with replacing(folder, [CURVES_FILE]) as draft:
        figure.savefig(draft / CURVES_FILE, dpi=100)


def write_sweep(folder: Path, histories: Mapping[float, list[Check]]) -> list[list[str]]:
    """The thesis's Tables 1 and 2: each λ's best primary validation loss, and the secondary loss at that step."""
    rows = [["lambda", "best_primary_validation_loss", "concurrent_secondary_validation_loss", "step"]]
    for weight, history in histories.items():
        best = best_check(history)
        rows.append(
            [f"{weight:g}", f"{best.validation_primary:.3f}", f"{best.validation_secondary:.3f}", str(best.step)]
        )
    write_curves(folder, {f"λ = {weight:g}": history for weight, history in histories.items()})
    return _write(folder, "sweep.csv", rows)


def write_domains(folder: Path, scores: Mapping[str, Sequence[Record]]) -> list[list[str]]:
    """`scores` has each held-out domain's, a seed each."""
    rows, metrics = [["held_out", "seeds"]], ("accuracy", "balanced_accuracy")
    rows[0] += [f"{metric}{part}" for metric in metrics for part in ("", "_sd")]
    values = np.array([[[each[metric] for metric in metrics] for each in seeds] for seeds in scores.values()])
    for name, by_seed in (*zip(map(as_cell_text, scores), values, strict=True), ("(mean)", values.mean(0))):
        spreads = by_seed.std(0, ddof=1) if len(by_seed) > 1 else np.full(2, np.nan)
        rows.append([name, str(len(by_seed)), *map(number_cell, np.c_[by_seed.mean(0), spreads].round(4).ravel())])
    return _write(folder, "domains.csv", rows)


def _write(folder: Path, name: str, rows: list[list[str]]) -> list[list[str]]:
    with replacing(folder, [name]) as draft:
        write_table(draft / name, rows[0], rows[1:])
    return rows
