"""Which annotations belong to which scene of a file."""

from pathlib import Path

from napari_ttt.slides.annotations.reading import annotation_file_for
from napari_ttt.slides.cohort import Listed


def annotation_source(listed: Listed, given: Path, slide_count: int) -> tuple[Path, int]:
    """The file or folder with this slide's annotations, and how many slides it has to serve.

    Each scene has coordinates of its own, so its annotations are named as its result folder is.
    """
    if listed.folder_ending and given.is_dir():
        return annotation_file_for(Path(listed.folder + listed.path.suffix), given), 1
    return given, slide_count
