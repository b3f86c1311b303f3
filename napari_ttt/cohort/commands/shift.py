"""How far each slide is from the training data or from other tissue, and their ranking."""

from dataclasses import replace
from pathlib import Path

from napari_ttt.cohort.command import Command
from napari_ttt.cohort.jobs import SlideJob, Written
from napari_ttt.cohort.outcomes import CohortOutcome
from napari_ttt.cohort.ranking import RANKED_NUMBERS, RANKING_TABLE, write_ranking
from napari_ttt.cohort.reruns import ResultFiles, differing
from napari_ttt.cohort.settings import ShiftSettings
from napari_ttt.data.collection import collect
from napari_ttt.data.labelled import Dataset
from napari_ttt.errors import option_name
from napari_ttt.inference.prediction import provenance_of
from napari_ttt.models.reference import Reference
from napari_ttt.progress import Progress, silent
from napari_ttt.records import Record
from napari_ttt.shift.files import SHIFT_FILES, SHIFT_MAP_FILES, write_score_map, write_shift
from napari_ttt.shift.likelihood import likelihood_of, map_likelihood, recoloured_for, with_reference
from napari_ttt.shift.maps import map_shift
from napari_ttt.shift.measure import measure_patches
from napari_ttt.shift.reference import profile_reference, tissue_reference
from napari_ttt.shift.sampling import sample_of
from napari_ttt.slides.cohort import Listed


class ShiftCommand(Command[ShiftSettings, SlideJob]):
    name = "shift"
    settings_type = ShiftSettings
    _reference: Reference

    def __init__(self, settings: ShiftSettings, slide_count: int, progress: Progress = silent) -> None:
        super().__init__(settings, slide_count, progress)
        self._reference_tissue: Dataset | None = None
        if settings.reference is None:
            self._reference = profile_reference(self.model)
            return
        opening = replace(
            self.opening,
            mpp=settings.reference_mpp,
            mpp_option=option_name("reference_mpp"),
            scene=settings.reference_scene,
            has_several=False,
        )
        self._reference_tissue = collect(
            settings.reference, self.model.config, settings.stride, settings.tissue_only, opening
        )

    @property
    def results(self) -> list[ResultFiles]:
        wanted = (SHIFT_FILES, SHIFT_MAP_FILES) if self.settings.map else (SHIFT_FILES,)
        return [ResultFiles(names) for names in wanted]

    def prepare(self, progress: Progress) -> None:
        super().prepare(progress)
        if self._reference_tissue is not None:
            layers = [self.settings.layer] if self.settings.layer else []
            self._reference = tissue_reference(
                self._reference_tissue, self.model, self.runtime, progress, layers, with_likelihoods=True
            )

    def open(self, listed: Listed, folder: Path, progress: Progress) -> SlideJob:
        return self.open_slide(listed, folder, progress)

    def write(self, job: SlideJob, destination: Path) -> Written:
        model = self.model
        patches = job.select_patches()
        patches.log_ink()
        shift = measure_patches(patches, model, self.runtime, self._reference, self.settings.layer, job.progress)
        likelihood = None
        if model.pixelcnn:
            pixelcnn = with_reference(model.pixelcnn, self._reference)
            likelihood = likelihood_of(recoloured_for(model, patches), pixelcnn, self.runtime, job.progress)
        if self.settings.map:
            self._write_map(job, destination)
        provenance = provenance_of(model, self.runtime)
        is_partial = len(shift.features) < len(sample_of(patches))
        write_shift(destination, shift, likelihood, {**job.record, **provenance, "is_partial": is_partial})
        return Written(shift.summary, [provenance])

    def _write_map(self, job: SlideJob, destination: Path) -> None:
        reference = self._reference
        scores = map_shift(job.slide, self.model, job.region, reference=reference, **job.keywords)
        if self.model.pixelcnn:
            keywords = {name: value for name, value in job.keywords.items() if name != "precision"}
            scores = scores.joined(map_likelihood(job.slide, self.model, job.region, **keywords))
        record = {**job.record, "reference": reference.name, "reference_sha256": reference.digest}
        write_score_map(destination, scores, record)

    def other_settings(self, job: SlideJob, record: Record) -> list[str]:
        layer = self.settings.layer or self.model.network.layers[-1]
        asked = {"reference": self._reference.digest, "layer": layer}
        recorded = {"reference": record.get("reference_sha256"), "layer": record.get("layer", layer)}  # a map has none
        return differing(asked, recorded)

    def figures(self, record: Record) -> Record:
        return {name: record[name] for name in ("verdict", *RANKED_NUMBERS, "reference", "layer")}

    def finish(self, outcome: CohortOutcome) -> CohortOutcome:
        if not outcome.done:
            return outcome
        names = write_ranking(self.settings.out, outcome.done[-1].folder)
        return replace(outcome, ranking=self.settings.out / RANKING_TABLE, most_shifted_first=names)


COMMAND = ShiftCommand
