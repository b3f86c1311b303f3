"""napari-ttt context"""

from argparse import Namespace
from pathlib import Path

import numpy as np

from napari_ttt.adaptation.api import adapt, apply_method, configure
from napari_ttt.adaptation.method import Target
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.cli.options import add_settings, given_model
from napari_ttt.cli.slide_runs import SlideRun, SlideRuns, method_settings, slide_parser
from napari_ttt.context.border import FILLS, Borders
from napari_ttt.context.sweep import ContextSweep, companion
from napari_ttt.errors import Error
from napari_ttt.evaluation.context_charts import labels_for_each
from napari_ttt.inference.labelled import has_labels, is_patch_list, read_labelled, read_unlabelled
from napari_ttt.inference.patches import Patches
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress
from napari_ttt.results.context import CONTEXT_FILES, write_context
from napari_ttt.results.tables import Record
from napari_ttt.results.writers import describe_model
from napari_ttt.slides.cohort import Listed


def run(arguments: list[str]) -> int:
    parser = slide_parser("context", "a slide, or a folder or CSV list of patches, with or without labels")
    parser.add_argument("--centre", type=int, help="pixels always kept (default: the model's, or a third of a patch)")
    parser.add_argument("--fill", choices=FILLS, default="black", help="what hides the border (default: black)")
    second = parser.add_mutually_exclusive_group()
    second.add_argument("--versus", metavar="MODEL", help="a second model, for the same tables and plots")
    second.add_argument("--adapt", choices=METHODS, help="compare with the model as this method adapts it")
    add_settings(parser, METHODS)
    options = parser.parse_args(arguments)
    settings = method_settings(options)
    runs = SlideRuns(options)
    model = runs.model
    Borders.of(model.config, options.centre, options.fill)
    versus = given_model(options.versus) if options.versus else None

    def on_slide(job: SlideRun) -> str:
        patches = job.select()
        other = (
            adapt(job.slide, model, job.region, options.adapt, **job.keywords, **settings) if options.adapt else versus
        )
        return _sweep(options, runs, patches, other, job.truth(patches.boxes), job.folder, job.record, job.progress)

    def on_patches(path: Path, folder: Path, progress: Progress) -> str:
        if options.region or options.annotations:
            raise Error(f"{path.name} holds patches, which have no position: leave out --region and --annotations.")
        data = read_labelled(path, model.classes) if has_labels(path) else read_unlabelled(path)
        data = data.fitted_to(model.config)
        other = versus
        if options.adapt:
            other = apply_method(
                configure(options.adapt, settings), Target(model, [data.patches], runs.runtime, 0, progress)
            )
        truth = data.labels if any(data.classes) else None
        record = {**describe_model(model), "patches": path.resolve().name, **runs.runtime.record}
        return _sweep(options, runs, data.patches, other, truth, folder, record, progress)

    def work(listed: Listed, folder: Path, progress: Progress) -> str:
        if is_patch_list(listed.path):
            return on_patches(listed.path, folder, progress)
        return on_slide(runs.open(listed, folder, progress))

    return runs.each([*map(Listed, options.slides)], CONTEXT_FILES, work)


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
    first = ContextSweep.empty(patches, runs.model, options.centre, options.fill)
    sweeps = first.beside(companion(first, other) if other else None)
    try:
        for sweep, its_labels in zip(sweeps.values(), labels_for_each(sweeps, truth), strict=True):
            sweep.run(runs.runtime, progress, its_labels)
    except KeyboardInterrupt:
        if first.is_done.any():
            if (folder / CONTEXT_FILES[-1]).exists():  # a part must not take the place of an earlier result
                folder /= "cancelled"
            write_context(folder, sweeps, truth, record)
            print(f"What was finished is saved in {folder}.")
        raise
    write_context(folder, sweeps, truth, record)
    return first.summary
