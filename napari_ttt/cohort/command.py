"""What the commands share: taking one slide from its path to its outcome, and doing only what is lacking."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from napari_ttt.analysis.basis import Basis
from napari_ttt.cohort import reruns
from napari_ttt.cohort.jobs import Job, SlideJob, Written, slide_job
from napari_ttt.cohort.outcomes import CohortOutcome, SlideOutcome
from napari_ttt.cohort.reruns import ResultFiles
from napari_ttt.cohort.settings import CohortSettings
from napari_ttt.errors import Error, explaining_out_of_memory, option_name
from napari_ttt.files import claimed, clear_dead_drafts, draft_in, explaining_unusable_paths
from napari_ttt.inference.prediction import provenance_of
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.models.loading import load_model
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, silent
from napari_ttt.records import Record
from napari_ttt.slides.cohort import Cohort, Listed, find_cohort
from napari_ttt.slides.cohort_opening import Opening

SettingsType = TypeVar("SettingsType", bound=CohortSettings)
JobType = TypeVar("JobType", bound=Job)
_log = logging.getLogger("napari_ttt")


class Command(ABC, Generic[SettingsType, JobType]):
    """One kind of result, made for each slide. Its constructor checks all that it can before any work."""

    name: ClassVar[str]
    settings_type: ClassVar[type[CohortSettings]]
    depends_on_profile = True

    def __init__(self, settings: SettingsType, slide_count: int, progress: Progress = silent) -> None:
        self.settings = settings
        self.slide_count = slide_count
        self.model = loaded(settings.model, progress)
        self.opening = Opening(
            mpp=settings.mpp,
            missing_mpp=settings.missing_mpp,
            icc=settings.icc,
            scene=settings.scene,
            allow_coarse=settings.allow_coarse,
            mpp_option=option_name("mpp"),
        ).among(slide_count)

    # What each command defines

    @property
    @abstractmethod
    def results(self) -> Sequence[ResultFiles]:
        """The files of each result. The summary's figures come from the first."""

    @abstractmethod
    def open(self, listed: Listed, folder: Path, progress: Progress) -> JobType:
        """Do what is needed to tell whether the slide is already done. `open_slide` is enough for most commands."""

    @abstractmethod
    def write(self, job: JobType, destination: Path) -> Written:
        """Do the work. The destination is the job's folder, or a draft where that holds earlier files."""

    @abstractmethod
    def other_settings(self, job: JobType, record: Record) -> list[str]:
        """Name those of the command's own settings that an earlier result was not made with."""

    @abstractmethod
    def figures(self, record: Record) -> Record:
        """Give the command's own columns of the summary."""

    # What a command may change

    @classmethod
    def find_slides(cls, sources: Sequence[Path], scene: int | None) -> Cohort:
        return find_cohort(sources, scene)

    def prepare(self, progress: Progress) -> None:
        """Do what all slides need, so that a fault in it is one error and not one for each slide."""
        self.runtime  # noqa: B018

    def lacks_anything(self, record: Record) -> bool:
        """Whether a whole result with the same settings must still be made again."""
        return reruns.is_of_damaged_copy(record)  # the slide may have been copied again since

    def remark_on_earlier(self, job: JobType, record: Record) -> str:
        """Give a sentence to add where the slide is already done."""
        return ""

    def finish(self, outcome: CohortOutcome) -> CohortOutcome:
        """Write whatever is made from all the slides together."""
        return outcome

    # What they share

    @cached_property
    def runtime(self) -> Runtime:
        """It is chosen where the work is done, which may not be where the run was started."""
        return choose_runtime(self.settings.device, self.settings.precision)

    def open_slide(self, listed: Listed, folder: Path, progress: Progress) -> SlideJob:
        slide = self.opening.open(listed)
        if not self.settings.overwrite:
            reruns.require_same_slide(folder, slide, [files.record for files in self.results])
        basis = Basis.of(slide, self.model, self.settings.stride, self.settings.tissue_only)
        return slide_job(basis, self.settings, self.slide_count, folder, progress)

    def process_slide(self, listed: Listed, progress: Progress = silent) -> SlideOutcome:
        """A failure is an outcome too, since a night's run must outlive one slide."""
        try:
            return self._complete(listed, progress)
        except Error as error:
            return self.failure(listed, str(error))
        except Exception as error:
            _log.exception("Unexpected failure")
            return self.failure(listed, f"Something unexpected failed ({error!r}): please report it.")

    def failure(self, listed: Listed, message: str) -> SlideOutcome:
        return SlideOutcome(listed.name, listed.path, self.settings.out / listed.folder, "failed", message)

    def _complete(self, listed: Listed, progress: Progress) -> SlideOutcome:
        folder = self.settings.out / listed.folder
        with self._taking_turn_at(folder):
            job = self.open(listed, folder, progress)
            written = self._write_what_is_lacking(job)
            record = reruns.read_record(folder / self.results[0].record) or {}
        if written:
            message = f"{written.message} Saved in {folder} ({self._describe_runtime(written.provenances)})."
        else:
            message = f"Already done, in {folder}. {self.remark_on_earlier(job, record)}".strip()
        figures = {"model": record["model"]["name"], "mpp": record.get("slide", {}).get("mpp"), **self.figures(record)}
        return SlideOutcome(listed.name, listed.path, folder, "done", message, figures, was_already_done=not written)

    @contextmanager
    def _taking_turn_at(self, folder: Path) -> Iterator[None]:
        """Two runs of one command take turns at a slide's folder, so the second finds the results of the first."""

        def announce() -> None:
            _log.warning("Waiting for another %s that is writing in %s.", self.name, folder)

        with claimed(folder, announce, purpose=self.name), explaining_unusable_paths(), explaining_out_of_memory():
            clear_dead_drafts(folder)
            yield

    def _write_what_is_lacking(self, job: JobType) -> Written | None:
        has_earlier_files = any((job.folder / name).exists() for files in self.results for name in files.names)
        if self.settings.overwrite or not has_earlier_files:
            return self.write(job, job.folder)
        lacking = [files for files in self.results if not self._is_done(job, files)]
        if not lacking:
            return None
        with draft_in(job.folder) as draft:
            written = self.write(job, draft)
            for files in lacking:
                reruns.add_result(draft, job.folder, files)
        return written

    def _is_done(self, job: JobType, files: ResultFiles) -> bool:
        """A result that was made with other settings is an error, since it is neither done nor to be replaced."""
        record = reruns.read_record(job.folder / files.record)
        if record is None:
            return False
        other = self._other_shared_settings(job, record) or self.other_settings(job, record)
        if other:
            raise Error(f"{job.folder / files.main} was made with another {' and '.join(other)}: {reruns.way_out()}.")
        return reruns.is_whole(job.folder, files, record) and not self.lacks_anything(record)

    def _other_shared_settings(self, job: JobType, record: Record) -> list[str]:
        other = reruns.differing(self._shared_settings(job.record), self._shared_settings(record))
        return other if self._has_asked_precision(record) else [*other, "precision"]

    def _shared_settings(self, record: Record) -> Record:
        slide = record.get("slide", {})  # a folder of patches has none
        return {
            "model": record["model"].get("sha256"),
            "profile": record["model"].get("profile_sha256") if self.depends_on_profile else None,
            "µm/px": slide.get("mpp"),
            "colour conversion": slide.get("icc"),
            "region": record.get("region"),
            "stride": record.get("stride"),
            "choice of tissue": [record.get("tissue_only"), slide.get("tissue_edits", [])],
        }

    def _has_asked_precision(self, record: Record) -> bool:
        asked = self.settings.precision
        if asked in (None, "auto"):  # all precisions are at parity
            return True
        if record.get("class_map_precision") == "int8":
            return False
        if record.get("precision") == asked:
            return True
        # A model that cannot be rounded safely runs in fp32 whatever is asked, and only its engine can tell.
        return record.get("precision") == provenance_of(self.model, self.runtime)["precision"]

    def _describe_runtime(self, provenances: Sequence[Record]) -> str:
        """Name the device, and the precisions that ran."""
        precisions = dict.fromkeys(provenance["class_map_precision"] for provenance in provenances)
        return str(replace(self.runtime, precision=" and ".join(precisions)))


def loaded(model: str | Path | Model, progress: Progress) -> Model:
    return model if isinstance(model, Model) else load_model(model, progress=progress)
