"""Reading what a model learns from, and what is held out to score it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_ttt.data.annotated import cut_annotated, mask_annotated
from napari_ttt.data.annotation_files import annotations_file, log_account
from napari_ttt.data.labelled import Dataset, is_patch_list, read_labelled
from napari_ttt.data.leakage import independent_test, require_separate_files
from napari_ttt.data.listing import class_folders
from napari_ttt.data.masked import name_mask_values, read_masked
from napari_ttt.data.patches import FilePatches
from napari_ttt.data.recoloured import Recoloured
from napari_ttt.data.shape import PatchShape
from napari_ttt.errors import Error, option_name, option_with
from napari_ttt.models.translator import load_translator
from napari_ttt.names import find_class
from napari_ttt.slides.annotations.reading import read_annotations
from napari_ttt.slides.cohort import list_slides
from napari_ttt.slides.masks import pair_with_masks
from napari_ttt.training.cyclegan import colours_of
from napari_ttt.training.settings import DataSettings, TrainingSettings

_SPLITS = {"", "train", "validation", "test"}


@dataclass(frozen=True, eq=False)
class TrainingInputs:
    settings: TrainingSettings  # at the scale of the patches as they are resized
    data: Dataset  # what may be trained or validated on
    tests: Mapping[str, Dataset]


def read_inputs(paths: Sequence[Path], options: DataSettings, settings: TrainingSettings) -> TrainingInputs:
    if options.annotations:
        data = _read_slides(paths, options.annotations, options, settings)
    elif settings.segment:
        pairs = pair_with_masks(paths, options.masks)
        value_names = name_mask_values(pairs, options.classes)
        data = _read_images(pairs, value_names, options.stride, options, settings)
        # A test set's values then mean the same, even where it lacks one.
        options = options.model_copy(update={"classes": [f"{value}={name}" for value, name in value_names.items()]})
    else:
        data = _read_patches(paths, options, settings)
    _require_usable(data)
    tests = {}
    if options.test:
        read_test = _read_test_images if settings.segment else _read_test_patches
        tests["test set"] = read_test(options.test, data, options, settings)
    settings = _at_resized_scale(settings, data)
    if options.test_slides:
        is_test = data.on_slides(options.test_slides)
        tests["test slides"] = data.subset(is_test)
        data = data.subset(~is_test)
    is_test = data.splits == "test"
    if is_test.any():
        tests["test"] = data.subset(is_test)
        data = data.subset(~is_test)
    if len(data) == 0:
        raise Error("Every patch is a test patch: leave some slides to train on.")
    tests = {title: independent_test(test, data, title) for title, test in tests.items()}
    if options.translate:
        translator = load_translator(options.translate)
        translator.require_fit(settings.mpp, colours_of(data.patches), "the training data")
        data = replace(data, patches=Recoloured(data.patches, translator.to_target))
    return TrainingInputs(settings, data, tests)


def _require_usable(data: Dataset) -> None:
    if len(data) == 0:
        raise Error(
            f"No patch lies in an annotation with a class: classify the shapes, or give {option_name('class_map')}."
        )
    unknown = sorted(set(np.unique(data.splits).tolist()) - _SPLITS)
    if unknown:
        raise Error(f"The list has the split {unknown[0]!r}: write train, validation or test, or rename the column.")


def _at_resized_scale(settings: TrainingSettings, data: Dataset) -> TrainingSettings:
    """A resized patch keeps its field of view, so its pixels change their size."""
    if not (isinstance(data.patches, FilePatches) and data.patches.original_px):
        return settings
    scale = data.patches.original_px / data.side_px
    centre = settings.centre and max(1, round(settings.centre / scale))
    return settings.model_copy(update={"mpp": settings.mpp * scale, "centre": centre})


def _read_patches(paths: Sequence[Path], options: DataSettings, settings: TrainingSettings) -> Dataset:
    if options.masks or options.classes:
        raise Error(
            f"{option_name('masks')} and {option_name('classes')} are for a U-Net: "
            f"pass {option_with('segment', True)} too."
        )
    path, *others = paths
    if others or (path.exists() and not is_patch_list(path)):
        raise Error(f"Give one folder of class folders, one CSV list, or slides with {option_name('annotations')}.")
    data = read_labelled(path, by_domain=options.domains, resized_px=settings.resize)
    if settings.patch_px not in (None, data.side_px):
        raise Error(
            f"The patches are {data.side_px} px and not {settings.patch_px}: "
            f"pass {option_with('patch_px', data.side_px)}."
        )
    return data


def _read_slides(
    paths: Sequence[Path], annotations_path: Path, options: DataSettings, settings: TrainingSettings
) -> Dataset:
    cohort = list_slides(sorted({path.resolve() for path in paths}), options.scene)
    if len({listed.folder.casefold() for listed in cohort}) < len(cohort):
        raise Error("Two slides have one name, and would get the same annotations: rename one.")
    opening = options.opening.among(len(cohort))
    annotated = []
    for listed in cohort:
        slide = opening.open(listed)
        path = annotations_file(slide, annotations_path, len(cohort))
        annotated.append((slide, read_annotations(path, slide, cropped=not options.no_crop)))
    cut = mask_annotated if settings.segment else cut_annotated
    data = cut(annotated, _shape_to_cut(settings), options.class_map, options.stride)
    for _, annotations in annotated:
        log_account(annotations, data.classes, options.class_map, "Not trained on")
    return data


def _read_images(
    pairs: Mapping[Path, Path],
    value_names: Mapping[int, str],
    stride: int | None,
    options: DataSettings,
    settings: TrainingSettings,
    classes: Sequence[str] | None = None,
) -> Dataset:
    mpp = settings.mpp if options.slide_mpp is None else options.slide_mpp
    shape = _shape_to_cut(settings)
    return read_masked(pairs, mpp, shape, stride, value_names, classes, allow_coarse=options.allow_coarse)


def _read_test_images(path: Path, data: Dataset, options: DataSettings, settings: TrainingSettings) -> Dataset:
    pairs = pair_with_masks([path], None)
    require_separate_files(pairs, data, "images")
    painted_px = settings.centre or data.side_px // 2  # as the stride, it scores each pixel once
    return _read_images(pairs, name_mask_values(pairs, options.classes), painted_px, options, settings, data.classes)


def _read_test_patches(path: Path, data: Dataset, options: DataSettings, settings: TrainingSettings) -> Dataset:
    folders = class_folders(path) if path.is_dir() else []
    has_class_folders = any(find_class(folder.name, data.classes) >= 0 for folder in folders)
    by_domain = options.domains and not has_class_folders
    test = read_labelled(path, data.classes, by_domain=by_domain, resized_px=settings.resize)
    if test.side_px != data.side_px:
        raise Error(f"The test patches are {test.side_px} px and the others {data.side_px} px: use one size.")
    assert isinstance(test.patches, FilePatches)
    require_separate_files(test.patches.paths, data, "patches")
    return test


def _shape_to_cut(settings: TrainingSettings) -> PatchShape:
    """The labelled part is the default stride. A U-Net's is small, so that it sees each place at many positions."""
    assert settings.patch_px is not None
    side_px = settings.patch_px
    labelled_px = side_px // 4 if settings.segment else settings.centre or side_px
    return PatchShape(side_px, labelled_px, settings.mpp)
