"""napari-ttt context"""

from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np

from napari_ttt.adaptation.api import adapt, apply_method, configure
from napari_ttt.adaptation.method import Target
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.cli.options import add_settings, given_model
from napari_ttt.cli.slide_runs import SlideRuns, already_done, method_settings, slide_parser
from napari_ttt.context.border import FILLS, Borders
from napari_ttt.context.charts import labels_for_each
from napari_ttt.context.files import CONTEXT_FILES, cancelled_folder, move_cancelled_aside, write_context
from napari_ttt.context.sweep import ContextSweep, companion, run_sweep
from napari_ttt.data.collection import holds_patches
from napari_ttt.data.labelled import has_labels, read_labelled, read_unlabelled
from napari_ttt.data.patches import Patches
from napari_ttt.errors import Error
from napari_ttt.models.identity import ModelIdentity, describe_model
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress
from napari_ttt.records import Record
from napari_ttt.slides.cohort import Listed, list_slides
from napari_ttt.slides.slide import printable
from napari_ttt.training.digest import content_digest


def run(arguments: list[str]) -> int:
    parser = slide_parser("context", "slides, folders of them, or a folder or CSV list of patches, labelled or not")
    parser.add_argument("--centre", type=int, help="pixels always kept (default: the model's, or a third of a patch)")
    parser.add_argument("--fill", choices=FILLS, default="black", help="what hides the border (default: black)")
    second = parser.add_mutually_exclusive_group()
    second.add_argument("--versus", metavar="MODEL", help="a second model, for the same tables and plots")
    second.add_argument("--adapt", choices=METHODS, help="compare with the model as this method adapts it")
    add_settings(parser, METHODS)
    options = parser.parse_args(arguments)
    settings = method_settings(options)
    patch_sources = [path for path in dict.fromkeys(options.slides) if holds_patches(path)]
    slides = list_slides([path for path in options.slides if path not in patch_sources], options.scene)
    options.slides = [each.path for each in slides]
    runs = SlideRuns(options)
    model = runs.model
    Borders.of(model.config, options.centre, options.fill)
    versus = given_model(options.versus) if options.versus else None
    method = configure(options.adapt, settings) if options.adapt else None
    request = {
        "centre": options.centre,
        "fill": options.fill,
        "versus": versus and versus.fingerprint,
        "method": method and {method.name: method.model_dump()},
    }

    def on_slide(listed: Listed, folder: Path, progress: Progress) -> str:
        job = runs.open(listed, folder, progress, CONTEXT_FILES[-1:])
        patches = job.select()
        truth = job.truth(patches.boxes)
        record = runs.with_request(job.record, request, truth)
        if _is_done(runs, folder, record):
            return already_done(folder)
        other = adapt(job.slide, model, job.region, method.name, **job.keywords, **settings) if method else versus
        return _sweep(options, runs, patches, other, truth, folder, record, progress)

    def on_patches(path: Path, folder: Path, progress: Progress) -> str:
        if options.region or options.annotations:
            raise Error(f"{path.name} holds patches, which have no position: leave out --region and --annotations.")
        data = read_labelled(path, model.classes) if has_labels(path) else read_unlabelled(path)
        data = data.fitted_to(model.config)
        truth = data.labels if any(data.classes) else None
        record = {
            **describe_model(model),
            "patches": printable(path.resolve().name),
            **runs.runtime.record,
            "class_map_precision": runs.precision_of(model),
        }
        record = runs.with_request(record, {**request, "content": content_digest([data.patches])}, truth)
        if _is_done(runs, folder, record):
            return already_done(folder)
        other = apply_method(method, Target(model, [data.patches], runs.runtime, 0, progress)) if method else versus
        return _sweep(options, runs, data.patches, other, truth, folder, record, progress)

    def work(listed: Listed, folder: Path, progress: Progress) -> str:
        if listed.path in patch_sources:
            return on_patches(listed.path, folder, progress)
        return on_slide(listed, folder, progress)

    return runs.each("context", [*slides, *map(Listed, patch_sources)], work)


def _is_done(runs: SlideRuns, folder: Path, record: Record) -> bool:
    move_cancelled_aside(folder)
    return runs.has_done(folder, CONTEXT_FILES, record)


def _sweep(
    options: Namespace,
    runs: SlideRuns,
    patches: Patches,
    other: Model | None,
    truth: np.ndarray | None,
    folder: Path,
    record: Record,
    progress: Progress,
) -> str:
    first = ContextSweep.blank(
        patches, ModelIdentity.of(runs.model), Borders.of(runs.model.config, options.centre, options.fill)
    )
    sweeps = [first, companion(first, other)] if other else [first]
    models = [runs.model, other] if other else [runs.model]
    try:
        for number, its_labels in enumerate(labels_for_each(sweeps, truth)):
            keep = partial(sweeps.__setitem__, number)
            keep(run_sweep(sweeps[number], models[number], runs.runtime, progress, its_labels, keep))
    except KeyboardInterrupt:
        if sweeps[0].is_done.any():
            if (folder / CONTEXT_FILES[-1]).exists():  # a part must not take the place of an earlier result
                folder = cancelled_folder(folder)
            write_context(folder, sweeps, truth, record)
            print(f"What was finished is saved in {folder}.")
        raise
    write_context(folder, sweeps, truth, record)
    return runs.saved(sweeps[0].summary, folder, models)
