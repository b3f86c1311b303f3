"""napari-ttt predict"""

from napari_ttt.adaptation.api import adapt, configure
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.cli.options import add_settings, given_settings
from napari_ttt.cli.slide_runs import SlideRun, SlideRuns, slide_parser
from napari_ttt.errors import Error
from napari_ttt.evaluation.truth import describe_accuracy
from napari_ttt.inference.prediction import predict
from napari_ttt.results.writers import PREDICTION_FILES, write_prediction


def run(arguments: list[str]) -> int:
    parser = slide_parser("predict")
    parser.add_argument("--adapt", choices=METHODS, help="adapt the model to each slide first")
    parser.add_argument("--seed", type=int, default=0, help="of the adaptation (default: 0)")
    parser.add_argument("--geojson", action="store_true", help="also write tiles for QuPath")
    add_settings(parser, METHODS)
    options = parser.parse_args(arguments)
    settings = given_settings(options, METHODS)
    if options.adapt:
        configure(options.adapt, settings)
    elif settings:
        raise Error(f"--{next(iter(settings)).replace('_', '-')} is a setting of a method: name one with --adapt.")

    geojson = {"cropped": not options.no_crop} if options.geojson else None

    def work(job: SlideRun) -> str:
        model = job.model
        if options.adapt:
            model = adapt(job.slide, model, job.region, options.adapt, options.seed, **job.keywords, **settings)
        prediction = predict(job.slide, model, job.region, **job.keywords)
        write_prediction(job.folder, prediction, job.record, model.report, geojson)
        truth = job.truth(prediction.boxes)
        score = "" if truth is None else describe_accuracy(truth, prediction.labels)
        return " ".join(filter(None, (f"{len(prediction.patches):,} patches.", str(model.report or ""), score)))

    return SlideRuns(options, PREDICTION_FILES).each(work)
