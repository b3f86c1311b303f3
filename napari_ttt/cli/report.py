"""napari-ttt report"""

from pathlib import Path

import napari_ttt as ttt
from napari_ttt.adaptation.api import configure
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.cli.options import add_settings
from napari_ttt.cli.slide_runs import SlideRuns, already_done, method_settings, slide_parser
from napari_ttt.files import replacing
from napari_ttt.progress import Progress
from napari_ttt.records import write_record
from napari_ttt.reports.report import REPORT_FILE, write_report
from napari_ttt.slides.cohort import Listed, list_slides

_SWEPT_PATCHES = 128
_RECORD_FILE = "report.json"


def run(arguments: list[str]) -> int:
    parser = slide_parser("report")
    parser.add_argument("--adapt", choices=METHODS, default="auto", help="default: auto")
    add_settings(parser, METHODS)
    options = parser.parse_args(arguments)
    settings = method_settings(options)
    slides = list_slides(options.slides, options.scene)
    options.slides = [each.path for each in slides]
    runs = SlideRuns(options)
    model = runs.model
    method = {options.adapt: configure(options.adapt, settings).model_dump()}

    def work(listed: Listed, folder: Path, progress: Progress) -> str:
        job = runs.open(listed, folder, progress, [_RECORD_FILE])
        selected = job.select()
        record = runs.with_request(job.record, method, job.truth(selected.boxes))
        if runs.has_done(folder, (REPORT_FILE, _RECORD_FILE), record):
            return already_done(folder)
        annotations, class_map, _ = job.annotated or (None, None, None)
        found = ttt.analyse(
            job.slide,
            model,
            job.region,
            options.adapt,
            annotations=annotations,
            class_map=class_map,
            **job.keywords,
            **settings,
        )
        with replacing(folder, (REPORT_FILE, _RECORD_FILE)) as draft:
            write_report(found, draft / REPORT_FILE)
            write_record(draft / _RECORD_FILE, record)
        line = f"{found.shift.headline if found.shift else ''} {found.report}".strip()
        return runs.saved(line, folder, [model])

    return runs.each("report", slides, work)
