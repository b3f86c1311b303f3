"""What napari-ttt train learns from, and what it holds out."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from napari_ttt.cli.annotated import add_annotation_options, annotations_file, parse_class_map
from napari_ttt.errors import Error
from napari_ttt.inference.labelled import LabelledPatches, is_patch_list, read_labelled
from napari_ttt.slides.annotations.reading import read_annotations
from napari_ttt.slides.opening import open_slide
from napari_ttt.training.annotated import Cut, cut_annotated
from napari_ttt.training.settings import TrainingSettings


def add_data_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="+", type=Path, help="a folder of class folders, a CSV list, or slides with --annotations")
    add("--domains", action="store_true", help="the class folders lie in one folder a domain")
    add_annotation_options(parser, parser)
    add("--slide-mpp", type=float, help="µm per pixel, in place of what the slides record")
    add("--stride", type=int, help="between the patches cut from slides (default: the part that a label describes)")
    add("--test", type=Path, help="more labelled patches, scored for the model card")
    add("--test-slides", nargs="+", metavar="SLIDE", help="slides to keep out of training, and score")


def read_data(options: Namespace, settings: TrainingSettings) -> tuple[LabelledPatches, dict[str, LabelledPatches]]:
    """What may be trained or validated on, and the test sets by name."""
    data, tests = _read_slides(options, settings) if options.annotations else _read_patches(options, settings), {}
    if options.test:
        tests[options.test.as_posix()] = test = read_labelled(options.test, data.classes, resized_px=settings.resize)
        if test.side_px != data.side_px:
            raise Error(f"The test patches are {test.side_px} px and the others {data.side_px} px: use one size.")
    if options.test_slides:
        is_test = data.on_slides(options.test_slides)
        tests[f"slides {', '.join(options.test_slides)}"], data = data.subset(is_test), data.subset(~is_test)
    if (is_test := data.splits == "test").any():
        tests["test"], data = data.subset(is_test), data.subset(~is_test)
    if len(data) == 0:
        raise Error("Every patch is a test patch: leave some slides to train on.")
    return data, tests


def _read_patches(options: Namespace, settings: TrainingSettings) -> LabelledPatches:
    path, *others = options.data
    if others or (path.exists() and not is_patch_list(path)):
        raise Error("Give one folder of class folders, one CSV list, or slides with --annotations.")
    data = read_labelled(path, by_domain=options.domains, resized_px=settings.resize)
    if settings.patch_px not in (None, data.side_px):
        raise Error(f"The patches are {data.side_px} px and not {settings.patch_px}: pass --patch-px {data.side_px}.")
    return data


def _read_slides(options: Namespace, settings: TrainingSettings) -> LabelledPatches:
    if settings.patch_px is None:
        raise Error("Patches are cut from slides at a size: give --patch-px, such as 224.")
    slides = [open_slide(path, options.slide_mpp) for path in sorted({path.resolve() for path in options.data})]
    if len({slide.path.stem.casefold() for slide in slides}) < len(slides):
        raise Error("Two slides have one name, and would get the same annotations: rename one.")
    drawn = [
        (
            slide,
            read_annotations(
                annotations_file(slide, options.annotations, len(slides)), slide, cropped=not options.no_crop
            ),
        )
        for slide in slides
    ]
    cut = Cut(settings.patch_px, settings.centre or settings.patch_px, settings.mpp)
    return cut_annotated(drawn, cut, parse_class_map(options.class_map), options.stride)
