"""The commands that take a whole cohort: they resume, can run on a cluster, and end in one table."""

import json
import logging
import sys
import time
from abc import ABC, abstractmethod
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

from napari_ttt.cli.cluster import add_cluster_options, spread
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.cli.slide_runs import SlideRun, SlideRuns, failure_line, result_folders, slide_parser
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.files import folder_name
from napari_ttt.progress import Progress, silent
from napari_ttt.results.cohort import Outcome, is_whole, read_record, read_summary, set_aside, write_summary
from napari_ttt.results.tables import Record
from napari_ttt.sample_data import BUNDLED_MODELS
from napari_ttt.slides.cohort import Listed, list_slides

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
        return bool(
            record.get("missing_patches") or record.get("is_partial")
        )  # the slide may have been copied again since

    def prepare(self) -> None:
        """Whatever fails here would fail every slide."""
        self.runtime  # noqa: B018

    def attend(self, listed: Listed, progress: Progress = silent) -> Outcome:
        folder = self.options.out / folder_name(listed.path)
        try:
            with explaining_out_of_memory():
                self._clear_unrecorded(folder)
                job = self.open(listed, folder, progress)
                is_done = not self.options.overwrite and all([self._is_done(job, files) for files in self.results])  # noqa: C419
                line = f"Already done, in {folder}." if is_done else f"{self.work(job)} Saved in {folder}"
                record = read_record(folder / self.results[0][-1]) or {}
                shared = {"model": record["model"]["name"], "mpp": record["slide"]["mpp"]}
                where = "" if is_done else f" ({self.describe_runtime(record)})."
                return Outcome(folder, listed.path.name, line + where, shared | self.figures(record))
        except Error as error:
            return Outcome(folder, listed.path.name, str(error))
        except Exception as error:  # a night's run must outlive one slide
            logging.getLogger("napari_ttt").exception("Unexpected failure")
            return Outcome(folder, listed.path.name, f"Something unexpected failed ({error!r}): please report it.")

    def describe_runtime(self, record: Record) -> str:
        return str(self.runtime).replace(self.runtime.precision, record["class_map_precision"])

    def _clear_unrecorded(self, folder: Path) -> None:
        for files in (files for files in self.results if read_record(folder / files[-1]) is None):
            set_aside(folder / name for name in files)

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
        if not is_whole(job.folder, record):
            set_aside(job.folder / name for name in files)
            return False
        return not self.lacks_anything(record)

    def _shared_settings(self, record: Mapping) -> Record:
        is_chosen = self.options.precision not in (None, "auto")  # otherwise all are at parity
        return {
            "model": record["model"].get("sha256"),
            "profile": self.uses_profile and record["model"].get("profile_sha256", self.model.profile_fingerprint),
            "µm/px": record["slide"].get("mpp"),
            "colour conversion": record["slide"].get("icc", False),
            "region": record.get("region"),
            "stride": record.get("stride"),
            "choice of tissue": record.get("tissue_only"),
            "precision": is_chosen and [record.get("precision"), record.get("class_map_precision") == "int8"],
        }


def run_cohort(kind: type[CohortCommand], options: Namespace) -> list[Outcome]:
    slides, summary = list_slides(options.slides), options.out / f"{kind.name}-summary.csv"
    options.slides, outcomes = [each.path for each in slides], []
    result_folders(options.slides, options.out)
    read_summary(summary)  # one that cannot be added to fails now, and not after the work
    command, next_summary = kind(options), time.monotonic() + _SUMMARY_EVERY_S
    is_here = options.workers is None and options.scheduler is None
    try:
        for outcome in _here(command, slides) if is_here else _on_workers(kind, options, slides):
            outcomes.append(outcome)
            if outcome.figures is None:
                print(failure_line(outcome.slide, outcome.line), file=sys.stderr)
            else:
                print(f"{outcome.slide}: {outcome.line}", flush=True)
            if time.monotonic() > next_summary:  # the run may be killed
                write_summary(summary, outcomes)
                next_summary = time.monotonic() + _SUMMARY_EVERY_S
    finally:
        if outcomes:
            write_summary(summary, outcomes)
    if len(slides) > 1:
        failed = sum(each.figures is None for each in outcomes)
        print(f"{len(slides) - failed:,} of {len(slides):,} slides are done, and {failed:,} failed. See {summary}.")
    return outcomes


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
        failed = Outcome(options.out / folder_name(listed.path), listed.path.name, str(result))
        yield failed if isinstance(result, Error) else result


def _absolute(value: object) -> object:
    if isinstance(value, list):
        return [_absolute(each) for each in value]
    return value.absolute() if isinstance(value, Path) else value


def _attendant(kind: type[CohortCommand], options: Namespace, gpu: int | None) -> Callable[[Listed], Outcome]:
    if gpu is not None and options.device in (None, "auto", "cuda"):
        options.device = f"cuda:{gpu}"
    return kind(options).attend
