"""One page for each slide, with its map, adaptation, shift and context."""

from dataclasses import dataclass
from pathlib import Path

from napari_ttt.analysis.api import analyse
from napari_ttt.cohort.command import Command
from napari_ttt.cohort.jobs import Job, SlideJob, Written
from napari_ttt.cohort.reruns import Request, ResultFiles
from napari_ttt.cohort.settings import ReportSettings
from napari_ttt.cohort.summary import adaptation_cell
from napari_ttt.files import replacing
from napari_ttt.progress import Progress
from napari_ttt.records import Record, write_sealed_record
from napari_ttt.reports.report import REPORT_FILE, write_report
from napari_ttt.slides.cohort import Listed

_FILES = ResultFiles((REPORT_FILE, "report.json"))


@dataclass(frozen=True)
class ReportJob(Job):
    on_slide: SlideJob
    request: Request


class ReportCommand(Command[ReportSettings, ReportJob]):
    name = "report"
    settings_type = ReportSettings
    results = (_FILES,)

    def open(self, listed: Listed, folder: Path, progress: Progress) -> ReportJob:
        job = self.open_slide(listed, folder, progress)
        labels = job.labels_of(job.select_patches().boxes) if job.annotations is not None else None
        method = self.settings.method
        assert method is not None
        request = Request({method.name: method.model_dump()}, labels, self.settings.precision)
        return ReportJob(folder, job.record, progress, job, request)

    def write(self, job: ReportJob, destination: Path) -> Written:
        on_slide = job.on_slide
        results = analyse(
            on_slide.slide,
            self.model,
            on_slide.region,
            self.settings.adapt,
            annotations=on_slide.annotations,
            class_map=self.settings.class_map,
            **on_slide.keywords,
            **self.settings.method_settings,
        )
        before = results.before
        report = results.report
        shift = results.shift
        assert before and report
        after = results.after or before  # there is none where the method declined
        figures = {
            "adaptation": adaptation_cell(report.method, declined=report.declined),
            "patches": len(before.patches),
            "changed_share": float((before.labels != after.labels).mean()),
            "verdict": shift and shift.verdict,
            "ratio": shift and shift.ratio,
            "consistent_share": results.sweep and results.sweep.stability.consistent_share,
        }
        found = {"figures": figures, "is_partial": len(before.missing_boxes) > 0}
        with replacing(destination, _FILES.names) as draft:
            write_report(results, draft / _FILES.main)
            write_sealed_record(draft / _FILES.record, job.request.added_to(job.record) | before.provenance | found)
        message = f"{shift.headline} {report.summary}" if shift else report.summary
        return Written(message, [before.provenance, after.provenance])

    def other_settings(self, job: ReportJob, record: Record) -> list[str]:
        return [] if job.request.is_answered_by(record, job.folder) else ["adaptation or labelling"]

    def figures(self, record: Record) -> Record:
        return record.get("figures", {})  # format 1 allows a record without them


COMMAND = ReportCommand
