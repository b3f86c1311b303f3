"""Studies that train several models under one folder and tabulate them: the λ sweep, and leaving a domain out."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_ttt.data.labelled import Dataset, slide_key
from napari_ttt.data.leakage import independent_test
from napari_ttt.data.settings import PathLike
from napari_ttt.errors import Error, explaining_out_of_memory, option_name, option_with
from napari_ttt.files import explaining_unusable_paths, new_folder, plain_name, replacing
from napari_ttt.progress import Progress, silent
from napari_ttt.records import FORMAT_VERSION, Record, write_record
from napari_ttt.tables import as_cell_text, number_cell, write_table
from napari_ttt.training.api import TrainingJob
from napari_ttt.training.checkpoint import claimed_for_training
from napari_ttt.training.digest import data_digest
from napari_ttt.training.files import RECORD_FILE, FinishedRun, read_finished_run, write_curves
from napari_ttt.training.inputs import TrainingInputs
from napari_ttt.training.loop import best_entry
from napari_ttt.training.run import checked_split
from napari_ttt.training.scoring import Score
from napari_ttt.training.settings import DomainStudySettings, SweepSettings

_STUDY_FILE = "study.json"
_HELD_OUT = "the held-out domain"
_LOSS_COLUMNS = ("best_primary_validation_loss", "concurrent_secondary_validation_loss")


@dataclass(frozen=True, eq=False)
class Study:
    """A study's table. Printed, it is laid out in columns."""

    folder: Path
    rows: list[Record]  # by the names of the columns of its CSV file
    new_scores: dict[Path, dict[str, Score]] = field(repr=False)  # of the runs that this call had to train

    def __str__(self) -> str:
        header = list(self.rows[0])
        lines = [header, *map(_as_cells, self.rows)]
        padded = ([cell.ljust(len(title)) for cell, title in zip(line, header, strict=True)] for line in lines)
        return "\n".join(map("  ".join, padded))


@explaining_out_of_memory()
@explaining_unusable_paths()
def sweep_task_weight(
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    task_weights: Sequence[float],
    *,
    progress: Progress = silent,
    **settings: Any,
) -> Study:
    """Train a model for each weight λ of the self-supervised task, and tabulate their validation losses.

    The same call skips the runs that are finished. It may add weights, and is refused if it leaves out a finished one.

    Parameters
    ----------
    data : path or list of paths
        As in `train`.
    out : path
        The folder for ``sweep.csv``, ``curves.png`` and a model folder ``lambda-λ`` for each weight.
    task_weights : list of float
        Each λ, from 0 to below 1.
    progress : callable, optional
        As in `train`.
    **settings
        Any keyword of `train`, such as `mpp`, `device` and `precision`.

    Returns
    -------
    Study
        `.rows` has a dictionary for each λ: its best primary validation loss, and the secondary loss at that step.

    Examples
    --------
    >>> study = ttt.sweep_task_weight("patches.csv", "sweep", [0, 0.01], mpp=0.5)  # doctest: +SKIP
    >>> min(study.rows, key=lambda row: row["best_primary_validation_loss"])["lambda"]  # doctest: +SKIP
    """
    weights = SweepSettings.from_keywords({"task_weights": task_weights}).task_weights
    keywords = dict(data=data, out=out, progress=progress, **settings)
    job = TrainingJob.from_keywords("sweep_task_weight", keywords, {"sweep": weights})
    if job.settings.task == "none":
        raise Error(f"A sweep weighs a self-supervised task: give a {option_name('task')}.")
    inputs = job.read_inputs()
    checked_split(inputs.data, inputs.settings.changed(keep="best"))  # the table is of best validation losses
    folders = {weight: job.out / f"lambda-{weight:g}" for weight in weights}
    runs = {
        folders[weight]: replace(inputs, settings=inputs.settings.changed(task_weight=weight)) for weight in weights
    }
    with claimed_for_training(job.out):
        finished, new_scores = _finish_runs(job, runs)
        rows = [_sweep_row(weight, finished[folder]) for weight, folder in folders.items()]
        write_curves(job.out, {f"λ = {weight:g}": finished[folder].history for weight, folder in folders.items()})
        _write_rows(job.out, "sweep.csv", rows)
    return Study(job.out, rows, new_scores)


def _sweep_row(weight: float, run: FinishedRun) -> Record:
    best = best_entry(run.history)
    losses = zip(_LOSS_COLUMNS, (best.validation_primary, best.validation_secondary), strict=True)
    return {"lambda": weight, **dict(losses), "step": best.step}


@explaining_out_of_memory()
@explaining_unusable_paths()
def leave_one_domain_out(
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    seeds: Sequence[int] = (0,),
    *,
    progress: Progress = silent,
    **settings: Any,
) -> Study:
    """Train without each domain in turn, and tabulate the accuracy on the domain that was left out.

    That domain is in no batch, no validation and no profile. The weights are those with the lowest validation loss on
    the other domains. The same call skips the runs that are finished, and may add seeds.

    Parameters
    ----------
    data : path
        A CSV list with a domain column or, with ``domains=True``, a folder with one folder of classes a domain.
    out : path
        The folder for ``domains.csv`` and a model folder for each domain and seed.
    seeds : list of int
        Each domain is left out once for each seed.
    progress : callable, optional
        As in `train`.
    **settings
        Any keyword of `train`, such as `mpp`, `device` and `precision`.

    Returns
    -------
    Study
        `.rows` has a dictionary for each domain, and a last one for their mean: the accuracy and the balanced accuracy,
        each with its standard deviation over the seeds.

    Examples
    --------
    >>> study = ttt.leave_one_domain_out("patches.csv", "domains", [0, 1], mpp=0.5)  # doctest: +SKIP
    >>> study.rows[-1]["balanced_accuracy"]  # doctest: +SKIP
    """
    given_seeds = DomainStudySettings.from_keywords({"seeds": seeds}).seeds
    keywords = dict(data=data, out=out, progress=progress, **settings)
    job = TrainingJob.from_keywords("leave_one_domain_out", keywords, {"leave_one_domain_out": given_seeds})
    inputs = job.read_inputs()
    domains = np.unique(inputs.data.domains).tolist()
    if len(domains) < 2:
        raise Error(
            f"Leaving a domain out takes two or more: pass {option_with('domains', True)}, "
            "or add a domain column to the list."
        )
    runs: dict[Path, TrainingInputs] = {}
    folders: dict[str, list[Path]] = {}
    for number, domain in enumerate(domains, 1):
        name = _public_name(domain, number, inputs.data)
        by_seed = _runs_without(domain, inputs, given_seeds)
        folders[name] = [job.out / f"{number}-without-{plain_name(name)}" / f"seed-{seed}" for seed in by_seed]
        runs.update(zip(folders[name], by_seed.values(), strict=True))
    with claimed_for_training(job.out):
        finished, new_scores = _finish_runs(job, runs)
        scores = {name: [finished[folder].scores[_HELD_OUT] for folder in each] for name, each in folders.items()}
        rows = _domain_rows(scores)
        _write_rows(job.out, "domains.csv", rows)
    return Study(job.out, rows, new_scores)


def _runs_without(domain: str, inputs: TrainingInputs, seeds: Sequence[int]) -> dict[int, TrainingInputs]:
    """Every run's split is checked now, so that none fails after hours of the others."""
    in_domain = inputs.data.domains == domain
    rest = inputs.data.subset(~in_domain)
    by_seed = {seed: inputs.settings.changed(keep="best", seed=seed) for seed in seeds}
    try:
        held_out = independent_test(inputs.data.subset(in_domain), rest, _HELD_OUT)
        for settings in by_seed.values():
            checked_split(rest, settings)
    except Error as error:
        raise Error(f"Without the domain {domain}: {error}") from error
    tests = {**inputs.tests, _HELD_OUT: held_out}
    return {seed: TrainingInputs(settings, rest, tests) for seed, settings in by_seed.items()}


def _public_name(domain: str, number: int, data: Dataset) -> str:
    """To leave one slide out, users give each slide's name as its domain, and no file may hold that name."""
    if not np.all(data.slides[data.domains == domain] == slide_key(domain)):
        return domain
    name = f"slide-{number}"
    logging.getLogger("napari_ttt").warning("The domain %s is a slide, so the study's files call it %s.", domain, name)
    return name


def _domain_rows(scores: Mapping[str, Sequence[Record]]) -> list[Record]:
    """`scores` holds each held-out domain's scores, one for each seed."""
    rows: list[Record] = [{"held_out": name, "seeds": len(by_seed)} for name, by_seed in scores.items()]
    seed_count = rows[0]["seeds"]
    rows.append({"held_out": "(mean)", "seeds": seed_count})
    for metric in ("accuracy", "balanced_accuracy"):
        values = np.array([[score[metric] for score in by_seed] for by_seed in scores.values()])
        for row, of_seeds in zip(rows, [*values, values.mean(0)], strict=True):
            row[metric] = float(of_seeds.mean())
            row[f"{metric}_sd"] = float(of_seeds.std(ddof=1)) if seed_count > 1 else np.nan
    return rows


def _finish_runs(
    job: TrainingJob, runs: Mapping[Path, TrainingInputs]
) -> tuple[dict[Path, FinishedRun], dict[Path, dict[str, Score]]]:
    """Train the runs that no earlier call finished. Give every run's record, and the new runs' scores."""
    _begin_study(job.out, list(runs))
    finished = {}
    new_scores = {}
    for folder, inputs in runs.items():
        if folder.exists():
            digest = data_digest(inputs.data, inputs.tests)
        else:
            fitted = job.train_into(folder, inputs)
            digest = fitted.data_digest
            new_scores[folder] = fitted.scores
        finished[folder] = read_finished_run(folder, inputs.settings, digest)
    return finished, new_scores


def _begin_study(folder: Path, runs: Sequence[Path]) -> None:
    """Mark a vacant folder as a study's. Its table may be made again only with every run that it has had."""
    if not (folder / _STUDY_FILE).is_file():
        with new_folder(folder) as draft:
            write_record(draft / _STUDY_FILE, {"format_version": FORMAT_VERSION})
    records = itertools.chain(folder.glob(f"lambda-*/{RECORD_FILE}"), folder.glob(f"*-without-*/seed-*/{RECORD_FILE}"))
    left_out = sorted({record.parent for record in records} - set(runs))
    if left_out:
        raise Error(
            f"{left_out[0]} is a run of this study, and the new table would lose it: "
            f"give every earlier weight or seed too, or choose another {option_name('out')}."
        )


def _write_rows(folder: Path, name: str, rows: Sequence[Record]) -> None:
    with replacing(folder, [name]) as draft:
        write_table(draft / name, list(rows[0]), map(_as_cells, rows))


def _as_cells(row: Record) -> list[str]:
    return [_as_cell(column, value) for column, value in row.items()]


def _as_cell(column: str, value: str | float) -> str:
    if isinstance(value, str | int):
        return as_cell_text(str(value))
    if column in _LOSS_COLUMNS:
        return f"{value:.3f}"
    return number_cell(value if column == "lambda" else np.round(value, 4))
