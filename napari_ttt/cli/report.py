"""napari-ttt report"""

from pathlib import Path

from napari_ttt.adaptation.api import adapt, configure
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.analysis.slide_results import Adaptation, RegionResults, SlideResults
from napari_ttt.cli.options import add_settings
from napari_ttt.cli.slide_runs import SlideRuns, already_done, method_settings, slide_parser
from napari_ttt.context.sweep import ContextSweep
from napari_ttt.files import replacing
from napari_ttt.progress import Progress
from napari_ttt.records import write_record
from napari_ttt.reports.report import REPORT_FILE, write_report
from napari_ttt.shift.likelihood import likelihood_of, recoloured_for
from napari_ttt.shift.measure import compare
from napari_ttt.shift.reference import profile_reference
from napari_ttt.shift.sampling import predict_and_survey
from napari_ttt.slides.cohort import Listed, list_slides
from napari_ttt.slides.region import Region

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
    model, runtime = runs.model, runs.runtime
    method = {options.adapt: configure(options.adapt, settings).model_dump()}

    def work(listed: Listed, folder: Path, progress: Progress) -> str:
        job = runs.open(listed, folder, progress, [_RECORD_FILE])
        selected = job.select()
        record = runs.with_request(job.record, method, job.truth(selected.boxes))
        if runs.has_done(folder, (REPORT_FILE, _RECORD_FILE), record):
            return already_done(folder)
        before, seen = predict_and_survey(selected, model, runtime, job.progress)
        patches = before.patches
        found = RegionResults(job.region or Region.box(*job.slide.bounds), before, truth=job.truth(before.boxes))
        adapted = adapt(job.slide, model, job.region, options.adapt, **job.keywords, **settings)
        assert adapted.report is not None
        after, again = (
            (before, None) if adapted.report.declined else predict_and_survey(patches, adapted, runtime, job.progress)
        )
        found.adaptations.append(Adaptation(after, adapted.report, job.region, again))
        if model.profile:
            found.shift = compare(seen, profile_reference(model), model)
        if model.pixelcnn:
            found.likelihood = likelihood_of(recoloured_for(model, patches), model.pixelcnn, runtime, job.progress)
        swept = patches.subset(patches.sample_indices(_SWEPT_PATCHES, seed=0))
        found.sweeps, found.sweep_truth = (
            ContextSweep.empty(swept, model).run(runtime, job.progress).beside(),
            job.truth(swept.boxes),
        )
        with replacing(folder, (REPORT_FILE, _RECORD_FILE)) as draft:
            write_report(draft / REPORT_FILE, SlideResults(job.slide, model, runs.keywords, regions=[found]))
            write_record(draft / _RECORD_FILE, record)
        line = f"{found.shift.headline if found.shift else ''} {adapted.report}".strip()
        return runs.saved(line, folder, [model, adapted])

    return runs.each("report", slides, work)
