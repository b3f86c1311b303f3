"""napari-ttt context"""

from napari_ttt.cli.slide_runs import SlideRun, run_slides, slide_parser
from napari_ttt.context.sweep import ablate_context
from napari_ttt.results.writers import CONTEXT_FILES, write_context


def run(arguments: list[str]) -> int:
    parser = slide_parser("context")
    parser.add_argument("--centre", type=int, help="pixels always kept (default: the model's, or a third of a patch)")
    options = parser.parse_args(arguments)

    def work(job: SlideRun) -> str:
        sweep = ablate_context(job.slide, job.model, job.region, centre=options.centre, **job.keywords)
        write_context(job.folder, sweep, job.record)
        return sweep.summary

    return run_slides(options, CONTEXT_FILES, work)
