"""napari-ttt evaluate"""

from argparse import Namespace
from collections import Counter, defaultdict
from pathlib import Path

from napari_ttt.cli.masked_data import add_mask_options, given_masked
from napari_ttt.cli.options import add_coarse_option, add_model_option, command_parser, given_model
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.data.labelled import Dataset, read_labelled
from napari_ttt.data.masked import by_main_class
from napari_ttt.data.split import HALVES, take_half
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.evaluation.assembly import MIXES, assemble
from napari_ttt.evaluation.contenders import parse_contender, step_size_contender
from napari_ttt.evaluation.files import Scored, by_mix, gain_text, plot_gains, plot_step_sizes, write_cells, write_f1s
from napari_ttt.evaluation.overlap import f1_by_method, pooling_tiles
from napari_ttt.evaluation.scores import pool, score_cells
from napari_ttt.evaluation.trials import AS_IS, Bench, Trial
from napari_ttt.files import new_folder, require_vacant
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.identity import describe_model
from napari_ttt.models.model import Model
from napari_ttt.progress import ProgressUpdate
from napari_ttt.records import write_record
from napari_ttt.slides.masks import pair_with_masks
from napari_ttt.tasks.shifts import SIMULATED_SHIFTS


@explaining_out_of_memory()
def run(arguments: list[str]) -> int:
    options = _parse(arguments)
    names = [*options.methods, *map(step_size_contender, options.step_sizes)]
    methods = {name: parse_contender(name) for name in names}
    model, runtime = given_model(options.model), choose_runtime(options.device, options.precision)
    require_vacant(options.out)
    data = _read_data(options, model)
    slides = assemble(data, options.sizes, options.repeats, options.seed)
    if not slides and data.masks is None:
        raise Error(f"{len(data)} patches are too few for regions of these sizes: choose smaller --sizes.")

    trials: dict[str, list[Trial]] = defaultdict(list)
    done, total = 0, len(options.shifts) * len(methods) * sum(len(slide.regions) for slide in slides)
    with progress_bar() as progress:
        f1s = {} if data.masks is None else f1_by_method(model, data, methods, runtime, options.seed, progress)
        for shift in options.shifts if slides else ():
            bench = Bench("patches", model, data, slides, shift, runtime, options.seed)
            for name, method in methods.items():
                for trial in bench.run(method):
                    trials[name].append(trial)
                    progress(ProgressUpdate("Evaluating", done := done + 1, total))
    scored = {name: score_cells(members) for name, members in trials.items()}
    record = {
        **describe_model(model),
        **{key: vars(options)[key] for key in ("slides", "half", "shifts", "sizes", "repeats", "seed")},
        "positive_class": model.classes[1] if len(model.classes) == 2 else "each in turn",
        "methods": {name: method.model_dump() for name, method in methods.items()},
        **runtime.record,
    }
    with new_folder(options.out) as draft:
        if f1s:
            write_f1s(draft / "f1.csv", model.classes, f1s)
        if scored:
            write_cells(draft / "cells.csv", trials, scored)
            plot_gains(draft / "gains.png", scored)
        if scored and options.step_sizes:
            plot_step_sizes(draft / "step-sizes.png", scored, options.step_sizes)
        write_record(draft / "run.json", record)
    if scored:
        _print_summary(trials, scored)
    for name, values in f1s.items():
        print(
            f"F1, {name}:",
            ", ".join(f"{label} {value:.3f}" for label, value in zip(model.classes, values, strict=True)),
        )
    print(f"Saved in {options.out}. For sensitivity, the positive class is {record['positive_class']}.")
    return 0


def _parse(arguments: list[str]) -> Namespace:
    parser = command_parser("evaluate")
    add = parser.add_argument
    add(
        "data",
        type=Path,
        help="patches that the model never saw, at its scale: class folders, a CSV list, or images with masks",
    )
    add_mask_options(parser)
    add("--slide-mpp", type=float, help="µm per pixel of images with masks (default: the model's)")
    add_coarse_option(parser)
    add_model_option(parser)
    add("--out", type=Path, required=True, help="the folder to make")
    add(
        "--methods",
        nargs="+",
        default=["auto", "adabn", "reinhard"],
        metavar="METHOD",
        help="each with any settings, as in adabn:scope=slide,prior=16 (default: auto adabn reinhard)",
    )
    add("--step-sizes", nargs="+", type=float, default=[], help="also plot one step of ttt-simclr at each of these")
    add("--shifts", nargs="+", default=[AS_IS], choices=[AS_IS, *SIMULATED_SHIFTS], help="to simulate (default: none)")
    add("--sizes", nargs="+", type=int, default=[16, 64], help="patches in a region (default: 16 64)")
    add("--repeats", type=int, default=4, help="times that each kind of slide is assembled (default: 4)")
    add("--slides", nargs="+", metavar="SLIDE", help="use only these slides of a CSV list")
    add("--half", choices=HALVES, help="use one fixed half of the data: choose settings on one, report the other")
    add("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if min(*options.sizes, options.repeats - 1, options.seed + 1) < 1:
        raise Error("--sizes must be 1 or more, --repeats 2 or more (for the intervals), and --seed 0 or more.")
    return options


def _read_data(options: Namespace, model: Model) -> Dataset:
    if model.config.is_segmenter:
        data = by_main_class(
            given_masked(pair_with_masks([options.data], options.masks), options, model.config, None, model.classes),
            model.config,
        )
    else:
        data = read_labelled(options.data, model.classes).fitted_to(model.config)
    if options.slides:
        data = data.subset(data.on_slides(options.slides))
    data = take_half(data, options.half) if options.half else data
    return data if data.masks is None else pooling_tiles(data)


def _print_summary(trials: dict[str, list[Trial]], scored: Scored) -> None:
    width = max(map(len, scored))
    print("Points of accuracy gained by adapting, with 95% intervals")
    print(" " * width, *(f"{title:>22}" for title in (*MIXES, "recall of the minority")))
    for name, cells in scored.items():
        estimates = [*(pool(by_mix(cells, mix)) for mix in MIXES), pool(cells.values(), "minority_recall")]
        print(f"{name:{width}}", *(f"{gain_text(estimate):>22}" for estimate in estimates))
    for name, members in trials.items():
        if reasons := Counter(trial.declined for trial in members if trial.declined):
            print(f"{name} left {reasons.total()} of {len(members)} regions unadapted: {reasons.most_common(1)[0][0]}")
