"""napari-ttt train"""

import shlex
from argparse import ArgumentParser
from pathlib import Path

import napari_ttt as ttt
from napari_ttt.cli.annotated import add_annotation_options, parse_class_map
from napari_ttt.cli.mask_options import add_mask_options
from napari_ttt.cli.options import add_opening_options, add_settings, command_parser
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.training.settings import PRESETS, TrainingSettings


def run(arguments: list[str]) -> int:
    keywords = vars(_parser().parse_args(arguments))
    keywords["class_map"] = parse_class_map(keywords["class_map"])
    task_weights = keywords.pop("sweep")
    seeds = keywords.pop("leave_one_domain_out")
    if not (task_weights or seeds):
        with progress_bar() as progress:
            result = ttt.train(**keywords, progress=progress)
        if result.scores:
            print(result)
        print(f"Saved {result.folder}. To view it: napari-ttt SLIDE --model {shlex.quote(str(result.folder))}")
        return 0

    with progress_bar() as progress:
        if task_weights:
            study = ttt.sweep_task_weight(**keywords, task_weights=task_weights, progress=progress)
        else:
            study = ttt.leave_one_domain_out(**keywords, seeds=seeds, progress=progress)
    for folder, scores in study.new_scores.items():
        for title, score in scores.items():
            print(f"{folder.relative_to(study.folder)}, {title}: {score}")
    print(study)
    print(f"Saved {study.folder}")
    return 0


def _parser() -> ArgumentParser:
    parser = command_parser("train")
    add = parser.add_argument
    add("data", nargs="+", type=Path, help="class folders, a CSV list, slides with --annotations, or images with masks")
    add("--domains", action="store_true", help="the class folders lie in one folder a domain")
    add_annotation_options(parser, parser)
    add_mask_options(parser)
    add_opening_options(parser, "--slide-mpp")
    add("--stride", type=int, help="between the patches cut from slides (default: the part that a label describes)")
    add("--translate", type=Path, metavar="FOLDER", help="train on the data as this translator restains it")
    add("--test", type=Path, help="more labelled patches, scored for the model card")
    add("--test-slides", nargs="+", metavar="SLIDE", help="slides to keep out of training, and score")
    add("--out", type=Path, required=True, help="the folder to make; the same command resumes")
    add("--preset", choices=PRESETS, help="a paper's recipe, which other options change")
    add("--credit", help="whose data this is, for the model card")
    study = parser.add_mutually_exclusive_group()
    study.add_argument("--sweep", nargs="+", type=float, metavar="λ", help="a model for each task weight, and a table")
    study.add_argument(
        "--leave-one-domain-out",
        nargs="+",
        type=int,
        metavar="SEED",
        help="a model for each domain and seed, and a table",
    )
    add_settings(parser, {"train": TrainingSettings})
    return parser
