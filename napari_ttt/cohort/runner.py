"""Running a command on every slide of a cohort, in this process or on dask workers."""

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from napari_ttt.cohort.cluster import Cluster, spread
from napari_ttt.cohort.command import Command
from napari_ttt.cohort.commands import command_named
from napari_ttt.cohort.jobs import Cancelled
from napari_ttt.cohort.outcomes import CohortOutcome, SlideOutcome
from napari_ttt.cohort.settings import CohortSettings
from napari_ttt.cohort.summary import Summary
from napari_ttt.errors import Error, explaining_out_of_memory, option_name
from napari_ttt.files import explaining_unusable_paths, require_writable
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, ProgressUpdate, silent
from napari_ttt.slides.cohort import Cohort, Listed

_SUMMARY_EVERY_S = 10
_PathLike = str | os.PathLike[str]
_Outcomes = Generator[SlideOutcome, None, None]


def run_cohort(
    command: str,
    slides: _PathLike | Iterable[_PathLike],
    model: _PathLike | Model,
    out: _PathLike,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    on_outcome: Callable[[SlideOutcome], None] | None = None,
    **settings: Any,
) -> CohortOutcome:
    """Run a command on many slides, skip those that are already done, and write a table with a row for each.

    A slide that fails stops no other. What would fail them all, such as an unknown keyword, is an `Error`.

    Parameters
    ----------
    command : str
        "predict", "shift", "context" or "report".
    slides : path or list of paths
        Slides, folders of them, and CSV lists with a `path` column. "context" also takes folders and lists of patches.
    model : str, path or Model
        What `load_model` takes or returns. Workers load their own, so they need a name or a path.
    out : path
        Each slide's results go to a folder of its name in here.
    workers : int, optional
        Share the slides among this many processes on this machine.
    scheduler : str, optional
        Share them among the workers of the dask scheduler at this address.
    progress : callable, optional
        As for `predict`. With workers it counts slides. Raise from it to cancel, which keeps the finished slides.
    on_outcome : callable, optional
        Called with each slide's outcome as soon as it is known.
    overwrite : bool
        Run every slide afresh, and replace this command's earlier results.
    region, stride, tissue_only, device, precision
        As for `predict`.
    annotations : path, optional
        One slide's annotations, or a folder with a file for each. They give the region, and labels to score against.
    class_map : dict, optional
        The model's class, or None, for each of their names that matches none.
    cropped : bool
        As for `read_annotations`. It applies to the GeoJSON that is written, too.
    mpp, missing_mpp : float, optional
        The µm/px in place of what a single slide records, and that of just the slides that record none.
    scene, icc, allow_coarse
        As for `open_slide`. By default, every scene is run.
    adapt : str, optional
        For all but "shift", a method as for `adapt`, whose settings are further keywords. A report uses "auto".
    seed, geojson
        For "predict": the adaptation's seed, and whether to write tiles for QuPath too.
    reference, layer, reference_mpp, reference_scene, map
        For "shift": as for `measure_shift`, how the reference's slides open, and whether to score every patch too.
    centre, fill, versus
        For "context": as for `ablate_context`, and a second model to compare with.

    Returns
    -------
    CohortOutcome
        `.summary` is the table's path. `.slides`, `.done` and `.failed` list outcomes, each with `.name`, `.folder`,
        `.status`, `.message` and `.figures`.

    Examples
    --------
    >>> run = ttt.run_cohort("predict", [slide.path, "lost.svs"], model, "cohort", region=region)
    >>> [(each.name, each.status) for each in run.slides]
    [('hgsc-nest.tiff', 'done'), ('lost.svs', 'failed')]
    >>> run.done[0].figures["patches"], run.summary.name
    (9, 'predict-summary.csv')
    """
    command_type = command_named(command)
    checked = command_type.settings_type.of(command, {"model": model, "out": out, **settings})
    cluster = None if workers is None and scheduler is None else Cluster(workers, scheduler)
    _require_callable("progress", progress)
    if on_outcome is not None:
        _require_callable("on_outcome", on_outcome)

    with explaining_unusable_paths(), explaining_out_of_memory(), _cancellable(progress) as progress:
        cohort = command_type.find_slides(_as_paths(slides), checked.scene)
        _require_separate_folders(cohort.slides)
        runnable = command_type(checked, len(cohort.slides), progress)
        if cluster:
            outcomes = _on_workers(runnable, checked.for_workers(), cohort.slides, cluster, progress)
        else:
            outcomes = _in_this_process(runnable, cohort.slides, progress)
        return runnable.finish(_summarise(runnable, cohort, outcomes, on_outcome))


def _summarise(
    command: Command, cohort: Cohort, outcomes: _Outcomes, on_outcome: Callable[[SlideOutcome], None] | None
) -> CohortOutcome:
    """Take the outcomes as they come, and keep the summary up to date, since the run may be killed."""
    settings = command.settings
    require_writable(settings.out)
    summary = Summary(settings.out / f"{command.name}-summary.csv", command.results[0].record, settings.paths)
    summary.read()  # one that cannot be added to fails now, and not after the work
    by_folder: dict[str, SlideOutcome] = {}
    unwritten: list[SlideOutcome] = []
    due = time.monotonic() + _SUMMARY_EVERY_S
    try:
        with closing(outcomes):  # or a cluster would outlive a cancel
            for outcome in outcomes:
                by_folder[outcome.folder.name] = outcome
                unwritten.append(outcome)
                if on_outcome:
                    on_outcome(outcome)
                if time.monotonic() > due:
                    summary.add(unwritten, cohort.passed_over)
                    unwritten = []
                    due = time.monotonic() + _SUMMARY_EVERY_S
    finally:
        if unwritten:
            summary.add(unwritten, cohort.passed_over)
    return CohortOutcome([by_folder[listed.folder] for listed in cohort.slides], cohort.passed_over, summary.path)


def _in_this_process(command: Command, slides: Sequence[Listed], progress: Progress) -> _Outcomes:
    command.prepare(progress)
    for listed in slides:
        yield command.process_slide(listed, progress)


def _on_workers(
    command: Command, sent: CohortSettings, slides: Sequence[Listed], cluster: Cluster, progress: Progress
) -> _Outcomes:
    """A worker is given whole paths, and its outcomes get back those that the user gave."""
    as_given = {listed._replace(path=listed.path.absolute()): listed for listed in slides}
    prepare = partial(_prepare_worker, type(command), sent, len(slides))

    def count_slides(done: int) -> None:
        progress(ProgressUpdate("Running slides", done, len(slides)))

    with closing(spread(prepare, list(as_given), cluster, count_slides)) as results:
        for as_sent, result in results:
            listed = as_given[as_sent]
            if isinstance(result, Error):
                yield command.failure(listed, str(result))
            else:
                yield replace(result, path=listed.path, folder=command.settings.out / listed.folder)


def _prepare_worker(
    command_type: type[Command], settings: CohortSettings, slide_count: int, gpu: int | None
) -> Callable[[Listed], SlideOutcome]:
    if gpu is not None and settings.device in (None, "auto", "cuda"):
        settings = settings.model_copy(update={"device": f"cuda:{gpu}"})
    command = command_type(settings, slide_count)
    command.prepare(silent)
    return command.process_slide


@contextmanager
def _cancellable(progress: Progress) -> Iterator[Progress]:
    """Yield a callback whose exception ends the run, where any other would fail just one slide."""
    raised: list[Exception] = []

    def report(update: ProgressUpdate) -> None:
        try:
            progress(update)
        except Exception as error:
            raised.append(error)
            raise Cancelled from error

    try:
        yield report
    except Cancelled:
        raise raised[0] from None


def _as_paths(slides: object) -> list[Path]:
    given: list[Any] = [slides]
    if isinstance(slides, Iterable) and not isinstance(slides, str | bytes):
        given = list(slides)
    if not given:
        raise Error("The list of slides is empty: give a slide's path, a folder or a CSV list.")
    wrong = [item for item in given if not isinstance(item, str | os.PathLike)]
    if wrong:
        raise Error(f"A cohort cannot hold a {type(wrong[0]).__name__}: give paths, such as an open slide's .path.")
    return [Path(os.path.expanduser(item)) for item in given]  # noqa: PTH111  (never raises)


def _require_callable(keyword: str, value: object) -> None:
    if not callable(value):
        raise Error(f"{option_name(keyword)} cannot be a {type(value).__name__}: pass a function, or leave it out.")


def _require_separate_folders(slides: Sequence[Listed]) -> None:
    by_folder: dict[str, Listed] = {}
    for listed in slides:
        other = by_folder.setdefault(listed.folder.casefold(), listed)
        if other != listed:
            raise Error(
                f"{other.path} and {listed.path} would share a result folder: "
                f"run them with different {option_name('out')} folders."
            )
