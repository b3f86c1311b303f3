"""napari-ttt predict"""

from argparse import Namespace
from collections.abc import Sequence

from napari_ttt.adaptation.api import adapt, configure
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.analysis.accuracy import describe_accuracy
from napari_ttt.analysis.map_files import PREDICTION_FILES, write_class_map
from napari_ttt.cli.cohort import CohortCommand, cohort_parser, exit_status, run_cohort
from napari_ttt.cli.options import add_settings
from napari_ttt.cli.slide_runs import SlideRun, method_settings
from napari_ttt.inference.prediction import predict
from napari_ttt.records import Record


def run(arguments: list[str]) -> int:
    parser = cohort_parser("predict")
    parser.add_argument("--adapt", choices=METHODS, help="adapt the model to each slide first")
    parser.add_argument("--seed", type=int, default=0, help="of the adaptation (default: 0)")
    parser.add_argument("--geojson", action="store_true", help="also write tiles for QuPath")
    add_settings(parser, METHODS)
    return exit_status(run_cohort(Predicting, parser.parse_args(arguments)))


class Predicting(CohortCommand):
    name = "predict"

    def __init__(self, options: Namespace) -> None:
        self._given = method_settings(options)
        self._method = configure(options.adapt, self._given) if options.adapt else None
        self._geojson = {"cropped": not options.no_crop} if options.geojson else None
        self.uses_profile = self._method is not None
        super().__init__(options)

    @property
    def results(self) -> Sequence[Sequence[str]]:
        return [PREDICTION_FILES]

    def work(self, job: SlideRun) -> str:
        model = job.model
        if self._method:
            model = adapt(
                job.slide, model, job.region, self._method.name, self.options.seed, **job.keywords, **self._given
            )
        prediction = predict(job.slide, model, job.region, **job.keywords)
        report = model.report if self._method else None  # a loaded model's is of an earlier run
        write_class_map(job.folder, prediction, job.record, report, self._geojson)
        truth = job.truth(prediction.boxes)
        score = "" if truth is None else describe_accuracy(truth, prediction.labels, unit=prediction.unit)
        return " ".join(filter(None, (f"{len(prediction.patches):,} patches.", str(report or ""), score)))

    @property
    def settings(self) -> Record:
        return {"adaptation": self._method and [self._method.name, self._method.model_dump(), self.options.seed]}

    def settings_in(self, record: Record) -> Record:
        adaptation = record.get("adaptation")
        return {"adaptation": adaptation and [adaptation[name] for name in ("method", "settings", "seed")]}

    def lacks_anything(self, record: Record) -> bool:
        return super().lacks_anything(record) or self._geojson not in (None, record.get("geojson"))

    def remark_on_earlier(self, job: SlideRun, record: Record) -> str:
        if record.get("inked_patches") is not None:  # those of release 0.1.0 lack it, and took ink for tissue
            return ""
        earlier = record["patches"] + len(record["missing_patches"])
        now = len(job.select())
        if now == earlier:
            return ""
        return f" It has {earlier:,} patches, where {now:,} now count as tissue: pass --overwrite to map it again."

    def figures(self, record: Record) -> Record:
        adaptation, areas = record["adaptation"], record["area_mm2"]
        total = sum(areas.values())
        return {
            "adaptation": adaptation and f"{adaptation['method']}{' (declined)' * adaptation['declined']}",
            "patches": record["patches"],
            "missing_patches": len(record["missing_patches"]),
            "inked_patches": record.get("inked_patches"),
            "tissue_mm2": total,
            **{f"mm2_{name}": area for name, area in areas.items()},
            **{f"percent_{name}": 100 * area / total for name, area in areas.items()},
        }
