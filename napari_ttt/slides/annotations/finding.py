"""Which annotation file belongs to a slide, or to one scene of it."""

import unicodedata
from pathlib import Path, PurePath

from napari_ttt.errors import Error
from napari_ttt.slides.annotations.other_formats import BY_SUFFIX, refuse_by_name
from napari_ttt.slides.annotations.reading import SUFFIXES
from napari_ttt.slides.formats import SLIDE_SUFFIXES
from napari_ttt.slides.readers.held_files import HeldFile
from napari_ttt.slides.readers.tiff_scenes import tiff_images
from napari_ttt.slides.slide import Slide, scene_ending

# Only these are taken off the end of a name, since S1.2.svs is not the slide of S1.geojson.
_INNER_SLIDE_SUFFIXES = (".ome", *SLIDE_SUFFIXES)
_INNER_ANNOTATION_SUFFIXES = (".geo", *SUFFIXES)


def annotation_file_for(slide: Slide, folder: Path) -> Path:
    """The one that is named as the slide, with or without the slide's own extensions."""
    try:
        files = sorted(folder.iterdir())
    except OSError as error:
        raise Error(f"{folder} cannot be listed ({error.strerror}): check its permissions.") from error
    readable = [(_subject(path), path) for path in files if path.suffix.lower() in SUFFIXES]
    slide_names = _names_for(slide)
    for names in slide_names:
        found = [path for subject, path in readable if subject in names]
        if len(found) > 1:
            listed = ", ".join(path.name for path in found)
            raise Error(f"{folder} has {len(found)} annotation files for {slide.name} ({listed}): leave exactly one.")
        if found:
            return found[0]

    refuse_by_name(folder.name, folder.name)  # a Zarr store is a folder
    missing = f"{folder} has no annotation file for {slide.name}: name it {expected_name(slide)}."
    for path in files:
        other_format = BY_SUFFIX.get(path.suffix.lower())
        if other_format and path.name != slide.path.name and _subject(path) in set().union(*slide_names):
            raise Error(f"{missing} {other_format.refusal(path.name)}")
    raise Error(missing)


def expected_name(slide: Slide) -> str:
    scene = scene_ending(slide.scene) if slide.scene_count > 1 else ""
    return f"{_stems(slide.path)[-1]}{scene}.geojson"


def _names_for(slide: Slide) -> list[set[str]]:
    """Folded, the surest first: scan.ome.geojson is that of scan.ome.tif, even where scan.svs has scan.geojson."""
    endings = _scene_endings(slide) if slide.scene_count > 1 else [""]
    stems = _stems(slide.path)
    return [{_folded(stem + ending) for stem in group for ending in endings} for group in (stems[:2], stems[2:])]


def _stems(slide: Path) -> list[str]:
    """The name, and then with one extension fewer each."""
    stems = [slide.name, slide.stem]
    while PurePath(stems[-1]).suffix.lower() in _INNER_SLIDE_SUFFIXES:
        stems.append(PurePath(stems[-1]).stem)
    return stems


def _scene_endings(slide: Slide) -> list[str]:
    """Ours, and QuPath's, which calls a scene by its name in the file, as in "scan.ome.tif - left"."""
    endings = [scene_ending(slide.scene)]
    if "OME-TIFF" in slide.reader.name:
        titles = [image.title for image in tiff_images(HeldFile(slide.path))]
        if len(set(map(_folded, titles))) == slide.scene_count:  # or two scenes would share a file
            endings.append(f" - {titles[slide.scene - 1]}")
    return endings


def _subject(path: Path) -> str:
    """The name that an annotation file has before its own extensions, folded."""
    name = PurePath(path.stem)
    return _folded(name.stem if name.suffix.lower() in _INNER_ANNOTATION_SUFFIXES else name.name)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()  # macOS stores an accent apart from its letter
