"""napari-ttt shift"""

from napari_ttt.cli.slide_runs import SlideRun, run_slides, slide_parser
from napari_ttt.results.writers import SHIFT_FILES, write_shift
from napari_ttt.shift.measure import measure_shift


def run(arguments: list[str]) -> int:
    parser = slide_parser("shift")
    parser.add_argument("--layer", help="where the DSM is taken (default: the encoder's last stage)")
    options = parser.parse_args(arguments)

    def work(job: SlideRun) -> str:
        shift = measure_shift(job.slide, job.model, job.region, layer=options.layer, **job.keywords)
        write_shift(job.folder, shift, job.record)
        return f"{shift.headline} DSM {shift.score:.3g} at {shift.layer}."

    return run_slides(options, SHIFT_FILES, work)
