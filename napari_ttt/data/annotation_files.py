"""Finding each slide's annotations, and accounting for what they gave."""

import logging
from collections.abc import Sequence
from pathlib import Path

from napari_ttt.errors import Error, option_name
from napari_ttt.slides.annotations.finding import annotation_file_for, expected_name
from napari_ttt.slides.annotations.shapes import Annotations, ClassMap
from napari_ttt.slides.slide import Slide

_MAX_NAMES = 20


def log_account(annotations: Annotations, classes: Sequence[str], mapping: ClassMap, fate: str) -> None:
    """Log what the file gave, and the names that have no class, under their `fate`."""
    log = logging.getLogger("napari_ttt")
    log.info("%s", annotations.summary)
    unmatched = annotations.unmatched(classes, mapping)
    if unmatched:
        more = f" and {len(unmatched) - _MAX_NAMES:,} more" if len(unmatched) > _MAX_NAMES else ""
        names = ", ".join(unmatched[:_MAX_NAMES])
        log.warning("%s, with no class in the model or %s: %s%s", fate, option_name("class_map"), names, more)


def annotations_file(slide: Slide, given: Path, slide_count: int) -> Path:
    """Find the slide's file, where `given` is that file or a folder. `slide_count` counts each scene."""
    if given.is_dir():
        return annotation_file_for(slide, given)
    if not given.exists():
        raise Error(f"{given} does not exist: check the path after {option_name('annotations')}.")
    if slide_count > 1:
        raise Error(
            f"{given.name} is one slide's annotations: for several slides or scenes, "
            f"give a folder with a file for each, such as {expected_name(slide)}."
        )
    return given
