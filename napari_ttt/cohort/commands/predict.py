"""Each slide's class map, perhaps after adapting the model to that slide."""

from pathlib import Path

from napari_ttt.adaptation.api import adapt
from napari_ttt.analysis.accuracy import describe_accuracy
from napari_ttt.analysis.map_files import PREDICTION_FILES, write_class_map
from napari_ttt.cohort.command import Command
from napari_ttt.cohort.jobs import SlideJob, Written
from napari_ttt.cohort.reruns import ResultFiles, differing
from napari_ttt.cohort.settings import PredictSettings
from napari_ttt.cohort.summary import adaptation_cell
from napari_ttt.errors import option_name
from napari_ttt.inference.prediction import predict
from napari_ttt.progress import Progress, silent
from napari_ttt.records import Record
from napari_ttt.slides.cohort import Listed


class PredictCommand(Command[PredictSettings, SlideJob]):
    name = "predict"
    settings_type = PredictSettings
    results = (ResultFiles(PREDICTION_FILES),)

    def __init__(self, settings: PredictSettings, slide_count: int, progress: Progress = silent) -> None:
        super().__init__(settings, slide_count, progress)
        self.depends_on_profile = settings.adapt is not None
        self._method = settings.method
        self._geojson = {"cropped": settings.cropped} if settings.geojson else None

    def open(self, listed: Listed, folder: Path, progress: Progress) -> SlideJob:
        return self.open_slide(listed, folder, progress)

    def write(self, job: SlideJob, destination: Path) -> Written:
        settings = self.settings
        model = self.model
        if settings.adapt:
            keywords = job.keywords | settings.method_settings
            model = adapt(job.slide, model, job.region, settings.adapt, settings.seed, **keywords)
        class_map = predict(job.slide, model, job.region, **job.keywords)
        report = model.report if settings.adapt else None  # a model that came adapted was not adapted to this slide
        write_class_map(destination, class_map, job.record, report, self._geojson)

        sentences = [f"{len(class_map.patches):,} patches."]
        if report:
            sentences.append(report.summary)
        labels = job.labels_of(class_map.boxes)
        if labels is not None:
            sentences.append(describe_accuracy(labels, class_map.labels, unit=class_map.unit))
        return Written(" ".join(sentences), [class_map.provenance])

    def other_settings(self, job: SlideJob, record: Record) -> list[str]:
        asked = self._method and [self._method.name, self._method.model_dump(), self.settings.seed]
        report = record.get("adaptation")
        recorded = report and [report["method"], report["settings"], report["seed"]]
        return differing({"adaptation": asked}, {"adaptation": recorded})

    def lacks_anything(self, record: Record) -> bool:
        lacks_geojson = self._geojson is not None and self._geojson != record.get("geojson")
        return lacks_geojson or super().lacks_anything(record)

    def remark_on_earlier(self, job: SlideJob, record: Record) -> str:
        if record.get("inked_patches") is not None:  # release 0.1.0 left it out, and took ink for tissue
            return ""
        earlier = record["patches"] + len(record["missing_patches"])
        now = len(job.select_patches())
        if now == earlier:
            return ""
        return (
            f"It has {earlier:,} patches, where {now:,} now count as tissue: "
            f"pass {option_name('overwrite')} to map it again."
        )

    def figures(self, record: Record) -> Record:
        report = record["adaptation"]
        areas = record["area_mm2"]
        total = sum(areas.values())
        return {
            "adaptation": report and adaptation_cell(report["method"], declined=report["declined"]),
            "patches": record["patches"],
            "missing_patches": len(record["missing_patches"]),
            "inked_patches": record.get("inked_patches"),
            "tissue_mm2": total,
            **{f"mm2_{name}": area for name, area in areas.items()},
            **{f"percent_{name}": 100 * area / total for name, area in areas.items()},
        }


COMMAND = PredictCommand
