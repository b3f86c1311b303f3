"""napari-ttt shift"""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from napari_ttt.cli.cohort import CohortCommand, cohort_parser, exit_status, run_cohort
from napari_ttt.cli.options import given_opening
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.cli.slide_runs import SlideRun
from napari_ttt.cohort.ranking import RANKED_NUMBERS, RANKING_FILES, slide_name, write_ranking
from napari_ttt.data.collection import collect
from napari_ttt.models.pixelcnn import PixelCNN
from napari_ttt.models.reference import Reference
from napari_ttt.records import Record
from napari_ttt.shift.files import SHIFT_FILES, SHIFT_MAP_FILES, write_score_map, write_shift
from napari_ttt.shift.likelihood import likelihood_of, map_likelihood, recoloured_for
from napari_ttt.shift.maps import map_shift
from napari_ttt.shift.measure import measure_patches
from napari_ttt.shift.reference import profile_reference, tissue_reference
from napari_ttt.shift.sampling import sample_of


def run(arguments: list[str]) -> int:
    parser = cohort_parser("shift")
    parser.add_argument("--layer", help="where the DSM is taken (default: the encoder's last stage)")
    parser.add_argument(
        "--reference",
        nargs="+",
        type=Path,
        metavar="TISSUE",
        help="slides, or a folder or list of patches, to compare with (default: the model's profile)",
    )
    parser.add_argument("--reference-mpp", type=float, help="as --mpp, for its slides")
    parser.add_argument("--reference-scene", type=int, metavar="N", help="as --scene, for its slides")
    parser.add_argument("--map", action="store_true", help="also score every patch, which takes as long as a class map")
    options = parser.parse_args(arguments)
    outcomes = run_cohort(Measuring, options)
    finished = [each.folder for each in outcomes if each.figures]
    if finished and len(ranked := write_ranking(options.out, finished[-1])) > 1:
        print(f"Most shifted: {slide_name(ranked[0])}. All are ranked in {options.out / RANKING_FILES[0]}.")
    return exit_status(outcomes)


class Measuring(CohortCommand):
    name = "shift"

    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        grid = (self.stride, not options.include_glass)
        if options.reference:
            opening = replace(given_opening(options, "--reference-mpp"), scene=options.reference_scene)
            self._tissue = collect(options.reference, self.model.config, *grid, opening)
        else:
            profile_reference(self.model)

    def prepare(self) -> None:
        self._source  # noqa: B018

    @cached_property
    def _source(self) -> tuple[Reference, PixelCNN | None]:
        model, runtime, layer = self.model, self.runtime, self.options.layer
        with progress_bar() as progress:
            if self.options.reference:
                reference = tissue_reference(
                    self._tissue, model, runtime, progress, [layer] if layer else [], with_likelihoods=True
                )
            else:
                reference = profile_reference(model)
            return reference, model.pixelcnn and (
                model.pixelcnn
                if reference.log_likelihoods is None
                else replace(model.pixelcnn, source=reference.log_likelihoods)
            )

    @property
    def results(self) -> Sequence[Sequence[str]]:
        return [SHIFT_FILES, SHIFT_MAP_FILES] if self.options.map else [SHIFT_FILES]

    def work(self, job: SlideRun) -> str:
        patches, (reference, pixelcnn), model, runtime = job.select(), self._source, self.model, self.runtime
        shift = measure_patches(patches, model, runtime, reference, self.options.layer, job.progress)
        likelihood = (
            likelihood_of(recoloured_for(model, patches), pixelcnn, runtime, job.progress) if pixelcnn else None
        )
        if self.options.map:
            scores = map_shift(job.slide, model, job.region, reference=reference, **job.keywords)
            if pixelcnn:
                keywords = {name: value for name, value in job.keywords.items() if name != "precision"}
                scores = scores.joined(map_likelihood(job.slide, model, job.region, **keywords))
            write_score_map(
                job.folder, scores, {**job.record, "reference": reference.name, "reference_sha256": reference.digest}
            )
        is_partial = len(shift.features) < len(sample_of(patches))
        write_shift(job.folder, shift, likelihood, {**job.record, "is_partial": is_partial})
        return shift.summary

    @property
    def settings(self) -> Record:
        return {"reference": self._source[0].digest, "layer": self.options.layer or self.model.network.layers[-1]}

    def settings_in(self, record: Record) -> Record:
        return {
            "reference": record.get("reference_sha256"),
            **({"layer": record["layer"]} if "layer" in record else {}),
        }

    def figures(self, record: Record) -> Record:
        return {name: record[name] for name in ("verdict", *RANKED_NUMBERS, "reference", "layer")}
