"""What napari-ttt train learns from, and what it holds out."""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_ttt.cli.annotated import add_annotation_options, parse_class_map
from napari_ttt.cli.masked_data import add_mask_options, given_masked
from napari_ttt.cli.options import add_opening_options, given_opening
from napari_ttt.data.annotated import Cut, cut_annotated, mask_annotated
from napari_ttt.data.annotation_files import annotations_file, log_account
from napari_ttt.data.labelled import Dataset, is_patch_list, read_labelled
from napari_ttt.data.listing import class_folders
from napari_ttt.data.patches import FilePatches
from napari_ttt.data.recoloured import Recoloured
from napari_ttt.errors import Error
from napari_ttt.models.translator import load_translator
from napari_ttt.names import find_class
from napari_ttt.slides.annotations.reading import read_annotations
from napari_ttt.slides.cohort import list_slides
from napari_ttt.slides.masks import pair_with_masks
from napari_ttt.training.cyclegan import colours_of
from napari_ttt.training.settings import TrainingSettings


def add_data_options(parser: ArgumentParser) -> None:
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


def read_data(options: Namespace, settings: TrainingSettings) -> tuple[TrainingSettings, Dataset, dict[str, Dataset]]:
    """The settings at the scale of the patches as resized, what may be trained or validated on, and the test sets."""
    data, tests = _read_slides(options, settings) if options.annotations else _read_patches(options, settings), {}
    if len(data) == 0:
        raise Error("No patch lies in an annotation with a class: classify the shapes, or give --class-map.")
    for split in set(np.unique(data.splits).tolist()) - {"", "train", "validation", "test"}:
        raise Error(f"The list has the split {split!r}: write train, validation or test, or rename the column.")
    if options.test:
        tests["test set"] = _read_test(options, settings, data)
    if isinstance(data.patches, FilePatches) and data.patches.original_px:
        scale = data.patches.original_px / data.side_px
        centre = settings.centre and max(1, round(settings.centre / scale))
        settings = settings.model_copy(update={"mpp": settings.mpp * scale, "centre": centre})
    if options.test_slides:
        is_test = data.on_slides(options.test_slides)
        tests["test slides"] = data.subset(is_test)
        data = data.subset(~is_test)
    if (is_test := data.splits == "test").any():
        tests["test"], data = data.subset(is_test), data.subset(~is_test)
    if len(data) == 0:
        raise Error("Every patch is a test patch: leave some slides to train on.")
    if options.translate:
        translator = load_translator(options.translate)
        translator.require_fit(settings.mpp, colours_of(data.patches), "the training data")
        data = replace(data, patches=Recoloured(data.patches, translator.to_target))
    return settings, data, tests


def _read_test(options: Namespace, settings: TrainingSettings, data: Dataset) -> Dataset:
    if settings.segment:
        middle, pairs = settings.centre or data.side_px // 2, pair_with_masks([options.test], None)
        trained_on = options.data if options.annotations else pair_with_masks(options.data, options.masks)
        for image in {path.resolve() for path in pairs} & {path.resolve() for path in trained_on}:
            raise Error(f"{image} is among both the training and the test images: keep the two apart.")
        return given_masked(pairs, options, _cut(settings), middle, data.classes)
    folders = class_folders(options.test) if options.test.is_dir() else []
    by_domain = options.domains and not any(find_class(folder.name, data.classes) >= 0 for folder in folders)
    test = read_labelled(options.test, data.classes, by_domain=by_domain, resized_px=settings.resize)
    if test.side_px != data.side_px:
        raise Error(f"The test patches are {test.side_px} px and the others {data.side_px} px: use one size.")
    if isinstance(data.patches, FilePatches) and isinstance(test.patches, FilePatches):
        for path in set(map(os.path.abspath, test.patches.paths)).intersection(
            map(os.path.abspath, data.patches.paths)
        ):
            raise Error(f"{path} is among both the training and the test patches: keep the two apart.")
    return test


def _read_patches(options: Namespace, settings: TrainingSettings) -> Dataset:
    if settings.segment:
        return given_masked(pair_with_masks(options.data, options.masks), options, _cut(settings), options.stride)
    if options.masks or options.classes:
        raise Error("--masks and --classes are for a U-Net: pass --segment too.")
    path, *others = options.data
    if others or (path.exists() and not is_patch_list(path)):
        raise Error("Give one folder of class folders, one CSV list, or slides with --annotations.")
    if "mpp" not in options:
        raise Error("A preset's µm/px is for cutting slides: give the patches' own with --mpp.")
    data = read_labelled(path, by_domain=options.domains, resized_px=settings.resize)
    if settings.patch_px not in (None, data.side_px):
        raise Error(f"The patches are {data.side_px} px and not {settings.patch_px}: pass --patch-px {data.side_px}.")
    return data


def _read_slides(options: Namespace, settings: TrainingSettings) -> Dataset:
    if settings.patch_px is None or "resize" in options:
        raise Error("Patches are cut from slides at a size: give --patch-px, such as 224, and no --resize.")
    found = list_slides(sorted({path.resolve() for path in options.data}), options.scene)
    if len({each.folder.casefold() for each in found}) < len(found):
        raise Error("Two slides have one name, and would get the same annotations: rename one.")
    opening = given_opening(options, "--slide-mpp").among(len(found))
    drawn = []
    for listed in found:
        slide = opening.open(listed)
        path = annotations_file(slide, options.annotations, len(found))
        drawn.append((slide, read_annotations(path, slide, cropped=not options.no_crop)))
    cutter = mask_annotated if settings.segment else cut_annotated
    mapping = parse_class_map(options.class_map)
    data = cutter(drawn, _cut(settings), mapping, options.stride)
    for _, annotations in drawn:
        log_account(annotations, data.classes, mapping, "Not trained on")
    return data


def _cut(settings: TrainingSettings) -> Cut:
    """A U-Net's patches overlap a lot, so that it sees each place at many positions."""
    side = settings.patch_px or 0
    return Cut(side, side // 4 if settings.segment else settings.centre or side, settings.mpp)
