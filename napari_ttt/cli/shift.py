"""napari-ttt shift"""

from pathlib import Path

from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.cli.slide_runs import SlideRun, SlideRuns, slide_parser
from napari_ttt.inference.collection import collect
from napari_ttt.results.shift import (
    RANKING_FILES,
    SHIFT_FILES,
    SHIFT_MAP_FILES,
    ShiftMap,
    write_ranking,
    write_shift,
    write_shift_map,
)
from napari_ttt.shift.crops import CropScorer
from napari_ttt.shift.likelihood import likelihood_of, referred_to
from napari_ttt.shift.maps import map_shift
from napari_ttt.shift.measure import measure_patches
from napari_ttt.shift.reference import profile_reference, tissue_reference


def run(arguments: list[str]) -> int:
    parser = slide_parser("shift")
    parser.add_argument("--layer", help="where the DSM is taken (default: the encoder's last stage)")
    parser.add_argument(
        "--reference",
        nargs="+",
        type=Path,
        metavar="TISSUE",
        help="slides, or a folder or list of patches, to compare with (default: the model's profile)",
    )
    parser.add_argument("--reference-mpp", type=float, help="µm per pixel, in place of what its slides record")
    parser.add_argument("--map", action="store_true", help="also score every patch, which takes as long as a class map")
    options = parser.parse_args(arguments)
    runs = SlideRuns(options, [*SHIFT_FILES, *SHIFT_MAP_FILES * options.map])
    model, runtime, grid = runs.model, runs.runtime, (runs.keywords["stride"], runs.keywords["tissue_only"])
    with progress_bar() as progress:
        if options.reference:
            tissue = collect(options.reference, model.config, *grid, options.reference_mpp, icc=options.icc)
            reference = tissue_reference(tissue, model, runtime, progress, [options.layer] if options.layer else [])
        else:
            reference = profile_reference(model)
        density = model.density and referred_to(reference.patches, model.density, runtime, progress)
    finished = []

    def work(job: SlideRun) -> str:
        patches = job.select()
        shift = measure_patches(patches, model, runtime, reference, options.layer, job.progress)
        likelihood = likelihood_of(patches, density, runtime, job.progress) if density else None
        if options.map:
            columns = {"shift": map_shift(job.slide, model, job.region, reference=reference, **job.keywords).values}
            if density:
                columns["log_likelihood"] = CropScorer(density.network, runtime).score(patches, job.progress)
            write_shift_map(job.folder, ShiftMap(patches, columns, reference.name, reference.digest), job.record)
        write_shift(job.folder, shift, likelihood, job.record)
        finished.append(job.folder)
        return shift.summary

    status = runs.each(work)
    if finished and len(ranked := write_ranking(options.out, finished[-1])) > 1:
        print(f"Most shifted: {ranked[0]['slide']['name']}. All are ranked in {options.out / RANKING_FILES[0]}.")
    return status
