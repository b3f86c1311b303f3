"""The commands that take a whole cohort: they resume, can run on a cluster, and end in one table."""

import json
import logging
import sys
import time
from abc import ABC, abstractmethod
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from napari_ttt.cli.cluster import add_cluster_options, spread
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.cli.slide_runs import (
    SlideRun,
    SlideRuns,
    already_done,
    failure_line,
    require_separate_folders,
    slide_parser,
    working_in,
)
from napari_ttt.cohort.reruns import add_result, is_of_damaged_copy, is_whole, read_record
from napari_ttt.cohort.summary import Outcome, Summary
from napari_ttt.errors import Error
from napari_ttt.files import draft_in
from napari_ttt.progress import Progress, silent
from napari_ttt.records import Record
from napari_ttt.sample_data import BUNDLED_MODELS
from napari_ttt.slides.cohort import Listed, find_cohort

_SUMMARY_EVERY_S = 10


def cohort_parser(name: str) -> ArgumentParser:
    parser = slide_parser(name)
    add_cluster_options(parser)
    return parser


class CohortCommand(SlideRuns, ABC):
    name: ClassVar[str]
    uses_profile = True

    @property
    @abstractmethod
    def results(self) -> Sequence[Sequence[str]]:
        """The names of each result's files, with its record last."""

    @abstractmethod
    def work(self, job: SlideRun) -> str:
        """Write the results, and return a line to print."""

    @abstractmethod
    def settings_in(self, record: Record) -> Record:
        """The command's own settings, by what to call them."""

    @property
    @abstractmethod
    def settings(self) -> Record:
        """The same, as asked for now."""

    @abstractmethod
    def figures(self, record: Record) -> Record:
        """The command's own columns of the summary."""

    def lacks_anything(self, record: Record) -> bool:
        return is_of_damaged_copy(record)  # the slide may have been copied again since

    def remark_on_earlier(self, job: SlideRun, record: Record) -> str:
        """What to add where a slide is already done."""
        return ""

    def prepare(self) -> None:
        """Whatever fails here would fail every slide."""
        self.runtime  # noqa: B018

    def attend(self, listed: Listed, progress: Progress = silent) -> Outcome:
        folder = self.options.out / listed.folder
        records = [files[-1] for files in self.results]
        try:
            with working_in(folder, self.name):
                job = self.open(listed, folder, progress, records)
                line = self._complete(job)
                record = read_record(folder / records[0]) or {}
            if line is None:
                line = already_done(folder) + self.remark_on_earlier(job, record)
            else:
                line += f" Saved in {folder} ({self.describe_runtime([record['class_map_precision']])})."
            shared = {"model": record["model"]["name"], "mpp": record["slide"]["mpp"]}
            return Outcome(listed, folder, line, shared | self.figures(record))
        except Error as error:
            return Outcome(listed, folder, str(error))
        except Exception as error:  # a night's run must outlive one slide
            logging.getLogger("napari_ttt").exception("Unexpected failure")
            return Outcome(listed, folder, f"Something unexpected failed ({error!r}): please report it.")

    def _complete(self, job: SlideRun) -> str | None:
        """The line to print, or None where nothing was lacking."""
        has_earlier_files = any((job.folder / name).exists() for files in self.results for name in files)
        if self.options.overwrite or not has_earlier_files:
            return self.work(job)
        lacking = [files for files in self.results if not self._is_done(job, files)]
        if not lacking:
            return None
        with draft_in(job.folder) as draft:
            line = self.work(replace(job, folder=draft))
            for files in lacking:
                add_result(draft, job.folder, files)
        return line

    def _is_done(self, job: SlideRun, files: Sequence[str]) -> bool:
        if (record := read_record(job.folder / files[-1])) is None:
            return False
        asked = json.loads(json.dumps({**self._shared_settings(job.record), **self.settings}))
        found = {**self._shared_settings(record), **self.settings_in(record)}
        if other := [name for name, value in found.items() if value != asked[name]]:
            raise Error(
                f"{job.folder / files[0]} was made with another {' and '.join(other)}: "
                "choose another --out, or pass --overwrite."
            )
        return is_whole(job.folder, record) and not self.lacks_anything(record)

    def _shared_settings(self, record: Mapping) -> Record:
        is_chosen = self.options.precision not in (None, "auto")  # otherwise all are at parity
        return {
            "model": record["model"].get("sha256"),
            "profile": self.uses_profile and record["model"].get("profile_sha256"),
            "µm/px": record["slide"].get("mpp"),
            "colour conversion": record["slide"].get("icc"),
            "region": record.get("region"),
            "stride": record.get("stride"),
            "choice of tissue": [record.get("tissue_only"), record["slide"].get("tissue_edits", [])],
            "precision": is_chosen and [record.get("precision"), record.get("class_map_precision") == "int8"],
        }


def run_cohort(kind: type[CohortCommand], options: Namespace) -> list[Outcome]:
    slides, passed_over = find_cohort(options.slides, options.scene)
    require_separate_folders(slides)
    options.slides = [each.path for each in slides]
    command = kind(options)
    summary = Summary(options.out / f"{kind.name}-summary.csv", command.results[0][-1], _paths_among(options))
    summary.read()  # one that cannot be added to fails now, and not after the work
    is_here = options.workers is None and options.scheduler is None
    outcomes: list[Outcome] = []
    written = 0
    next_summary = time.monotonic() + _SUMMARY_EVERY_S
    try:
        for outcome in _here(command, slides) if is_here else _on_workers(kind, options, slides):
            outcomes.append(outcome)
            if outcome.figures is None:
                print(failure_line(outcome.slide.name, outcome.line), file=sys.stderr)
            else:
                print(f"{outcome.slide.name}: {outcome.line}", flush=True)
            if time.monotonic() > next_summary:  # the run may be killed
                summary.add(outcomes[written:], passed_over)
                written = len(outcomes)
                next_summary = time.monotonic() + _SUMMARY_EVERY_S
    finally:
        if outcomes[written:]:
            summary.add(outcomes[written:], passed_over)
    if len(slides) > 1 or passed_over:
        failed = sum(each.figures is None for each in outcomes)
        counts = f"{len(slides) - failed:,} of {len(slides):,} slides are done, and {failed:,} failed."
        skipped = f" Passed over: {len(passed_over):,}." if passed_over else ""
        print(f"{counts}{skipped} See {summary.path}.")
    return outcomes


def _paths_among(options: Namespace) -> list[Path]:
    """Other than the slides'."""
    values = [value for name, value in vars(options).items() if name != "slides"]
    each = [one for value in values for one in (value if isinstance(value, list) else [value])]
    return [Path(options.model), *(one for one in each if isinstance(one, Path))]


def exit_status(outcomes: Sequence[Outcome]) -> int:
    return int(any(each.figures is None for each in outcomes))


def _here(command: CohortCommand, slides: Sequence[Listed]) -> Iterator[Outcome]:
    command.prepare()
    for listed in slides:
        with progress_bar() as progress:
            outcome = command.attend(listed, progress)
        yield outcome


def _on_workers(kind: type[CohortCommand], options: Namespace, slides: Sequence[Listed]) -> Iterator[Outcome]:
    """A worker has another working folder, so it is given whole paths."""
    sent = Namespace(**{name: _absolute(value) for name, value in vars(options).items()})
    if options.model not in BUNDLED_MODELS and Path(options.model).exists():
        sent.model = str(Path(options.model).absolute())
    tasks = [each._replace(path=each.path.absolute()) for each in slides]
    sent.slides = sent.slides[:2]  # a worker needs to know only whether there are several
    for listed, result in spread(partial(_attendant, kind, sent), tasks, options):
        failed = Outcome(listed, options.out / listed.folder, str(result))
        yield failed if isinstance(result, Error) else result


def _absolute(value: object) -> object:
    if isinstance(value, list):
        return [_absolute(each) for each in value]
    return value.absolute() if isinstance(value, Path) else value


def _attendant(kind: type[CohortCommand], options: Namespace, gpu: int | None) -> Callable[[Listed], Outcome]:
    if gpu is not None and options.device in (None, "auto", "cuda"):
        options.device = f"cuda:{gpu}"
    return kind(options).attend
