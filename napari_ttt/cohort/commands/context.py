"""The context sweep of each slide, or of each folder or list of patches."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from napari_ttt.adaptation.api import adapt, apply_method
from napari_ttt.adaptation.method import Method, Target
from napari_ttt.cohort.command import Command, loaded
from napari_ttt.cohort.jobs import Cancelled, Job, Written
from napari_ttt.cohort.reruns import Request, ResultFiles, differing
from napari_ttt.cohort.settings import ContextSettings
from napari_ttt.context.border import Borders
from napari_ttt.context.charts import labels_for_each
from napari_ttt.context.files import CONTEXT_FILES, move_cancelled_aside, write_cancelled, write_context
from napari_ttt.context.sweep import ContextSweep, companion, run_sweep
from napari_ttt.data.collection import holds_patches
from napari_ttt.data.labelled import has_labels, read_labelled, read_unlabelled
from napari_ttt.data.patches import Patches
from napari_ttt.errors import Error, option_name
from napari_ttt.models.identity import ModelIdentity, describe_model
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, silent
from napari_ttt.records import Record
from napari_ttt.slides.cohort import Cohort, Listed, find_cohort
from napari_ttt.slides.slide import printable
from napari_ttt.training.digest import content_digest


class ListedPatches(Listed):
    """A folder or list of patches, which is run as one slide is."""


@dataclass(frozen=True)
class SweepJob(Job):
    patches: Patches
    request: Request
    adapt_by: Callable[[Method], Model]


class ContextCommand(Command[ContextSettings, SweepJob]):
    name = "context"
    settings_type = ContextSettings
    results = (ResultFiles(CONTEXT_FILES),)

    def __init__(self, settings: ContextSettings, slide_count: int, progress: Progress = silent) -> None:
        super().__init__(settings, slide_count, progress)
        self.depends_on_profile = settings.adapt is not None
        self._borders = Borders.of(self.model.config, settings.centre, settings.fill)
        self._versus = loaded(settings.versus, progress) if settings.versus else None
        self._method = settings.method
        self._requested = {
            "centre": settings.centre,
            "fill": settings.fill,
            "versus": self._versus and self._versus.fingerprint,
            "method": self._method and {self._method.name: self._method.model_dump()},
        }

    @classmethod
    def find_slides(cls, sources: Sequence[Path], scene: int | None) -> Cohort:
        patch_sources = [path for path in dict.fromkeys(sources) if holds_patches(path)]
        cohort = find_cohort([path for path in sources if path not in patch_sources], scene)
        return Cohort([*cohort.slides, *map(ListedPatches, patch_sources)], cohort.passed_over)

    def open(self, listed: Listed, folder: Path, progress: Progress) -> SweepJob:
        if isinstance(listed, ListedPatches):
            job = self._open_patches(listed.path, folder, progress)
        else:
            job = self._open_slides_patches(listed, folder, progress)
        move_cancelled_aside(folder)
        return job

    def _open_slides_patches(self, listed: Listed, folder: Path, progress: Progress) -> SweepJob:
        job = self.open_slide(listed, folder, progress)
        patches = job.select_patches()
        patches.log_ink()

        def adapt_by(method: Method) -> Model:
            keywords = job.keywords | self.settings.method_settings
            return adapt(job.slide, self.model, job.region, method.name, **keywords)

        request = Request(self._requested, job.labels_of(patches.boxes), self.settings.precision)
        return SweepJob(folder, job.record, progress, patches, request, adapt_by)

    def _open_patches(self, path: Path, folder: Path, progress: Progress) -> SweepJob:
        if self.settings.region or self.settings.annotations:
            options = f"{option_name('region')} and {option_name('annotations')}"
            raise Error(f"{path.name} holds patches, which have no position: leave out {options}.")
        data = read_labelled(path, self.model.classes) if has_labels(path) else read_unlabelled(path)
        data = data.fitted_to(self.model.config)

        def adapt_by(method: Method) -> Model:
            return apply_method(method, Target(self.model, [data.patches], self.runtime, 0, progress))

        record = {**describe_model(self.model), "patches": printable(path.resolve().name)}
        labels = data.labels if any(data.classes) else None
        requested = {**self._requested, "content": content_digest([data.patches])}
        request = Request(requested, labels, self.settings.precision)
        return SweepJob(folder, record, progress, data.patches, request, adapt_by)

    def write(self, job: SweepJob, destination: Path) -> Written:
        models = [self.model]
        sweeps = [ContextSweep.blank(job.patches, ModelIdentity.of(self.model), self._borders)]
        second_model = job.adapt_by(self._method) if self._method else self._versus
        if second_model:
            models.append(second_model)
            sweeps.append(companion(sweeps[0], second_model))
        labels = job.request.labels
        record = job.request.added_to(job.record)
        try:
            for index, its_labels in enumerate(labels_for_each(sweeps, labels)):
                keep = partial(sweeps.__setitem__, index)
                sweeps[index] = run_sweep(sweeps[index], models[index], self.runtime, job.progress, its_labels, keep)
        except (KeyboardInterrupt, Cancelled):
            if sweeps[0].is_done.any():
                kept_in = write_cancelled(job.folder, sweeps, labels, record)
                logging.getLogger("napari_ttt").warning("What was finished is saved in %s.", kept_in)
            raise
        write_context(destination, sweeps, labels, record)
        return Written(sweeps[0].summary, [sweep.provenance for sweep in sweeps])

    def other_settings(self, job: SweepJob, record: Record) -> list[str]:
        asked = {"centre": self._borders.centre_px, "fill": self._borders.fill}
        other = differing(asked, {"centre": record.get("centre_px"), "fill": record.get("fill")})
        if other or job.request.is_answered_by(record, job.folder):
            return other
        return ["second model, labelling or set of patches"]

    def figures(self, record: Record) -> Record:
        counts = record["patches_by_changes"]
        figures = {
            "centre_px": record["centre_px"],
            "fill": record["fill"],
            "patches": sum(counts),
            "consistent_share": record["consistent_share"],
            "changed_once": sum(counts[1:2]),
            "swinging": sum(counts[2:]),
        }
        versus = record.get("versus", {})
        # These are given even where they are empty, so that an overwritten row keeps no earlier second model.
        return figures | {
            "versus": versus.get("name"),
            "versus_consistent_share": versus.get("consistent_share"),
            "swinging_in_both": versus.get("swinging_in_both"),
        }


COMMAND = ContextCommand
