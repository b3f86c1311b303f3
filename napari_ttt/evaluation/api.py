"""Comparing adaptation methods on labelled data."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from napari_ttt.adaptation.method import Method
from napari_ttt.data.labelled import Dataset, read_labelled
from napari_ttt.data.masked import by_main_class, name_mask_values, read_masked
from napari_ttt.data.settings import MaskSettings, PathLike, RunSettings, require_known
from napari_ttt.data.split import take_half
from napari_ttt.errors import Error, explaining_out_of_memory, log_unused, option_name
from napari_ttt.evaluation.area_f1 import f1_by_method, with_tiles_pooled
from napari_ttt.evaluation.assembly import AssembledSlide, assemble
from napari_ttt.evaluation.results import Evaluation
from napari_ttt.evaluation.scores import score_conditions
from napari_ttt.evaluation.settings import EvaluationSettings
from napari_ttt.evaluation.trials import Bench, Trial, parse_method, step_size_method
from napari_ttt.files import checked_path, explaining_unusable_paths, require_vacant
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.models.identity import describe_model
from napari_ttt.models.loading import load_model
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, ProgressUpdate, silent
from napari_ttt.records import Record
from napari_ttt.slides.masks import pair_with_masks


@explaining_out_of_memory()
@explaining_unusable_paths()
def evaluate(
    data: PathLike,
    model: Model | PathLike,
    out: PathLike | None = None,
    *,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Evaluation:
    """Compare adaptation methods on labelled data, in regions that are balanced, of one class, or nearly so.

    Parameters
    ----------
    data : path
        What the model never saw, at its size and scale: class folders, a CSV list, or a U-Net's images with masks.
    model : Model, name or path
        A loaded model, or what `load_model` takes.
    out : path, optional
        A folder to save the result in. One that holds anything is refused before the work.
    device, precision : str, optional
        As in `predict`.
    progress : callable, optional
        It is called after each region. Raise from it to stop.
    **settings
        Any option of ``napari-ttt evaluate``, with underscores for hyphens:

        - `methods`: each with any settings, as in ``"adabn:prior=16"``; by default auto, adabn and reinhard;
        - `step_sizes`: also try one step of ttt-simclr at each of these;
        - `shifts`: any of "none" (the default), "scanner-colour", "pale-stain", "blur", "jpeg" and "noise";
        - `sizes` (16 and 64 patches a region), `repeats` (4) and `seed` (0);
        - `slides` (names) and `half` ("tune" or "report"), to use a part of the data;
        - for images with masks: `masks`, `classes`, `slide_mpp` and `allow_coarse`.

    Returns
    -------
    Evaluation
        `.gains[method][mix]` has the accuracy's `.gain` and its 95% `.interval`. `.rows` are the rows of cells.csv,
        and `.f1[method][class]` is a U-Net's F1 by area. `.summary` is text, and `.save(folder)` writes the files.
        A method that could not run has no score, and the summary and the rows say why.

    Examples
    --------
    >>> result = ttt.evaluate("patches/", model, methods=["auto", "adabn"])  # doctest: +SKIP
    >>> result.gains["auto"]["balanced"].interval  # doctest: +SKIP
    >>> result.save("comparison")  # doctest: +SKIP
    """
    require_known("evaluate", settings, EvaluationSettings)
    options = EvaluationSettings.from_keywords(settings)
    run = RunSettings.from_keywords({"device": device, "precision": precision, "progress": progress})
    runtime = choose_runtime(run.device, run.precision)
    path = checked_path("data", data)
    methods = {text: parse_method(text) for text in (*options.methods, *map(step_size_method, options.step_sizes))}
    if out is not None:
        require_vacant(checked_path("out", out))
    model = _loaded(model, run.progress)
    if not (methods or model.config.is_segmenter):
        raise Error(f"There is no method to compare: name one in {option_name('methods')}.")

    dataset = _read_data(path, model, options)
    slides = assemble(dataset, options.sizes, options.repeats, options.seed)
    area_f1s = {}
    if dataset.masks is not None:
        area_f1s = f1_by_method(model, dataset, methods, runtime, options.seed, run.progress)
    elif not slides:
        raise Error(
            f"{len(dataset)} patches are too few for regions of these sizes: choose smaller {option_name('sizes')}."
        )
    trials = _run_trials(model, dataset, slides, methods, options, runtime, run.progress) if slides else {}
    scores = {name: score_conditions(of_method) for name, of_method in trials.items()}
    record = _record(model, methods, options, runtime)
    result = Evaluation(model.classes, record, trials, scores, area_f1s, options.step_sizes)
    if out is not None:
        result.save(out)
    return result


def _loaded(model: object, progress: Progress) -> Model:
    if isinstance(model, Model):
        return model
    if isinstance(model, str | os.PathLike):
        return load_model(model, progress=progress)
    raise Error(f"The model cannot be a {type(model).__name__}: pass load_model(name), a name or a folder.")


def _read_data(path: Path, model: Model, options: EvaluationSettings) -> Dataset:
    if model.config.is_segmenter:
        data = _read_images(path, model, options)
    else:
        for_masks = options.model_dump(include=set(MaskSettings.model_fields))
        log_unused(for_masks, "it is for a U-Net's images with masks")
        data = read_labelled(path, model.classes).fitted_to(model.config)
    if options.slides:
        data = data.subset(data.on_slides(options.slides))
    if options.half:
        data = take_half(data, options.half)
    return data if data.masks is None else with_tiles_pooled(data)


def _read_images(path: Path, model: Model, options: EvaluationSettings) -> Dataset:
    pairs = pair_with_masks([path], options.masks)
    value_names = name_mask_values(pairs, options.classes)
    mpp = model.config.spacing_um_px if options.slide_mpp is None else options.slide_mpp
    data = read_masked(pairs, mpp, model.config, None, value_names, model.classes, allow_coarse=options.allow_coarse)
    return by_main_class(data, model.config)


def _run_trials(
    model: Model,
    data: Dataset,
    slides: Sequence[AssembledSlide],
    methods: Mapping[str, Method],
    options: EvaluationSettings,
    runtime: Runtime,
    progress: Progress,
) -> dict[str, list[Trial]]:
    trials: dict[str, list[Trial]] = {name: [] for name in methods}
    total = len(options.shifts) * len(methods) * sum(len(slide.regions) for slide in slides)
    done = 0
    for shift in options.shifts:
        bench = Bench("patches", model, data, slides, shift, runtime, options.seed)
        for name, method in methods.items():
            for trial in bench.run(method):
                trials[name].append(trial)
                done += 1
                progress(ProgressUpdate("Evaluating", done, total))
    return trials


def _record(model: Model, methods: Mapping[str, Method], options: EvaluationSettings, runtime: Runtime) -> Record:
    return {
        **describe_model(model),
        **{name: getattr(options, name) for name in ("slides", "half", "shifts", "sizes", "repeats", "seed")},
        "positive_class": model.classes[1] if len(model.classes) == 2 else "each in turn",
        "methods": {name: method.model_dump() for name, method in methods.items()},
        **runtime.record,
    }
