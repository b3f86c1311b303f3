"""napari-ttt train"""

import itertools
import shlex
import sys
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_ttt.cli.options import add_settings, command_parser, given_settings
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.cli.recipe import public_command
from napari_ttt.cli.training_data import add_data_options, read_data
from napari_ttt.cli.unfinished import training_into, unfinished
from napari_ttt.data.labelled import Dataset, slide_key
from napari_ttt.errors import Error, explaining_invalid
from napari_ttt.files import plain_name, require_vacant
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.records import Record
from napari_ttt.training.card import write_card
from napari_ttt.training.digest import data_digest
from napari_ttt.training.files import (
    CURVES_FILE,
    begin_study,
    read_trained,
    save_trained,
    write_curves,
    write_domains,
    write_sweep,
)
from napari_ttt.training.run import checked_split, train
from napari_ttt.training.settings import PRESETS, SEGMENTING, TrainingSettings

_RECORDS = {"train": TrainingSettings}
_HELD_OUT = "the held-out domain"
Tests = Mapping[str, Dataset]


def run(arguments: list[str]) -> int:
    parser = command_parser("train")
    add_data_options(parser)
    parser.add_argument("--out", type=Path, required=True, help="the folder to make; the same command resumes")
    parser.add_argument("--preset", choices=PRESETS, help="a paper's recipe, which other options change")
    parser.add_argument("--credit", help="whose data this is, for the model card")
    study = parser.add_mutually_exclusive_group()
    study.add_argument("--sweep", nargs="+", type=float, metavar="λ", help="a model for each task weight, and a table")
    study.add_argument(
        "--leave-one-domain-out",
        nargs="+",
        type=int,
        metavar="SEED",
        help="a model for each domain and seed, and a table",
    )
    add_settings(parser, _RECORDS)
    options = parser.parse_args(arguments)
    given = {**PRESETS.get(options.preset, {}), **given_settings(options, _RECORDS)}
    settings = _settings({**SEGMENTING, **given} if given.get("segment") else given)
    runs = _Runs(choose_runtime(options.device, options.precision), public_command(parser, options), options.credit)
    is_study = options.sweep or options.leave_one_domain_out
    if not is_study:
        require_vacant(options.out)
    settings, data, tests = read_data(options, settings)
    if is_study:
        with training_into(options.out):
            table = (_sweep if options.sweep else _leave_one_domain_out)(options, settings, runs, data, tests)
        print(
            "\n".join(
                "  ".join(f"{cell:{len(title)}}" for cell, title in zip(row, table[0], strict=True)) for row in table
            )
        )
    else:
        runs.train(options.out, settings, data, tests)
    print(
        f"Saved {options.out}"
        + ("" if is_study else f". To view it: napari-ttt SLIDE --model {shlex.quote(str(options.out))}")
    )
    return 0


@dataclass(frozen=True)
class _Runs:
    runtime: Runtime
    command: str
    credit: str | None

    def train(self, out: Path, settings: TrainingSettings, data: Dataset, tests: Tests) -> None:
        with unfinished(out, CURVES_FILE) as work, progress_bar() as progress:
            trained = train(
                out.resolve().name,
                data,
                settings,
                self.runtime,
                progress,
                tests=tests,
                checkpoints=work,
                on_check=lambda history: write_curves(work, {"": history}),
            )
            facts = (trained.patch_count, trained.scores, trained.kept, self.runtime, self.command, self.credit)
            save_trained(trained, settings, write_card(trained.model, *facts), out)
        for result in trained.scores:
            figures = f"balanced accuracy {result.balanced_accuracy:.1%} on {result.patches:,} patches"
            print(f"{result.name}: {figures}, mean F1 {result.mean_f1:.3f}")

    def record_of(self, out: Path, settings: TrainingSettings, data: Dataset, tests: Tests) -> Record:
        """Trains it, unless an earlier start of the study did."""
        if read_trained(out, settings, digest := data_digest(data, tests)) is None:
            self.train(out, settings, data, tests)
        return read_trained(out, settings, digest) or {}


def _settings(values: Record) -> TrainingSettings:
    with explaining_invalid("These settings"):
        return TrainingSettings(**values)


def _sweep(options: Namespace, settings: TrainingSettings, runs: _Runs, data: Dataset, tests: Tests) -> list[list[str]]:
    if settings.task == "none":
        raise Error("A sweep weighs a self-supervised task: give a --task.")
    checked_split(data, settings.model_copy(update={"keep": "best"}))  # the table is of best validation losses
    each = {weight: _settings({**settings.model_dump(), "task_weight": weight}) for weight in options.sweep}
    folders = {weight: options.out / f"lambda-{weight:g}" for weight in each}
    begin_study(options.out, list(folders.values()))
    records = {weight: runs.record_of(folders[weight], each[weight], data, tests) for weight in each}
    return write_sweep(options.out, {weight: record["history"] for weight, record in records.items()})


def _leave_one_domain_out(
    options: Namespace, settings: TrainingSettings, runs: _Runs, data: Dataset, tests: Tests
) -> list[list[str]]:
    """The held-out domain is in no batch, no validation and no profile."""
    if len(domains := np.unique(data.domains).tolist()) < 2:
        raise Error("Leaving a domain out takes two or more: pass --domains, or add a domain column to the list.")
    seeded = {
        seed: _settings({**settings.model_dump(), "keep": "best", "seed": seed})
        for seed in options.leave_one_domain_out
    }
    for domain, each in itertools.product(domains, seeded.values()):
        try:
            checked_split(data.subset(data.domains != domain), each)
        except Error as error:
            raise Error(f"Without the domain {domain}: {error}") from error
    names = {domain: _public_name(domain, number, data) for number, domain in enumerate(domains, 1)}
    folders = {
        (domain, seed): options.out / f"{number}-without-{plain_name(names[domain])}" / f"seed-{seed}"
        for number, domain in enumerate(domains, 1)
        for seed in seeded
    }
    begin_study(options.out, list(folders.values()))
    scores = {}
    for domain in domains:
        rest = data.subset(data.domains != domain)
        held_out = {**tests, _HELD_OUT: data.subset(data.domains == domain)}
        records = (runs.record_of(folders[domain, seed], each, rest, held_out) for seed, each in seeded.items())
        scores[names[domain]] = [record["scores"][_HELD_OUT] for record in records]
    return write_domains(options.out, scores)


def _public_name(domain: str, number: int, data: Dataset) -> str:
    """To leave one slide out, users give each slide's name as its domain."""
    if not np.all(data.slides[data.domains == domain] == slide_key(domain)):
        return domain
    name = f"slide-{number}"
    print(f"The domain {domain} is a slide, so the study's files call it {name}.", file=sys.stderr)
    return name
