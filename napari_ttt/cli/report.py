"""napari-ttt report"""

from napari_ttt.adaptation.api import adapt
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.cli.options import add_settings
from napari_ttt.cli.slide_runs import SlideRun, SlideRuns, method_settings, slide_parser
from napari_ttt.context.sweep import ContextSweep
from napari_ttt.files import replacing
from napari_ttt.results.report import REPORT_FILE, write_report
from napari_ttt.results.slide_results import Adaptation, RegionResults, SlideResults
from napari_ttt.results.tables import write_record
from napari_ttt.shift.likelihood import as_seen_by, likelihood_of
from napari_ttt.shift.measure import compare
from napari_ttt.shift.reference import profile_reference
from napari_ttt.shift.survey import predict_and_survey
from napari_ttt.slides.cohort import list_slides
from napari_ttt.slides.region import Region

_SWEPT_PATCHES = 128
_RECORD_FILE = "report.json"


def run(arguments: list[str]) -> int:
    parser = slide_parser("report")
    parser.add_argument("--adapt", choices=METHODS, default="auto", help="default: auto")
    add_settings(parser, METHODS)
    options = parser.parse_args(arguments)
    settings = method_settings(options)
    slides = list_slides(options.slides)
    options.slides = [each.path for each in slides]
    runs = SlideRuns(options)
    model, runtime = runs.model, runs.runtime

    def work(job: SlideRun) -> str:
        before, seen = predict_and_survey(job.select(), model, runtime, job.progress)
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
        if model.density:
            found.likelihood = likelihood_of(as_seen_by(model, patches), model.density, runtime, job.progress)
        swept = patches.subset(patches.sample_indices(_SWEPT_PATCHES, seed=0))
        found.sweeps, found.sweep_truth = (
            ContextSweep.empty(swept, model).run(runtime, job.progress).beside(),
            job.truth(swept.boxes),
        )
        write_report(job.folder / REPORT_FILE, SlideResults(job.slide, model, runs.keywords, regions=[found]))
        with replacing(job.folder, [_RECORD_FILE]) as draft:
            write_record(draft / _RECORD_FILE, job.record)
        return f"{found.shift.headline if found.shift else ''} {adapted.report}".strip()

    return runs.each(slides, [REPORT_FILE], lambda *place: work(runs.open(*place)))
