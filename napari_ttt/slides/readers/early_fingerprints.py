"""How the results of release 0.1.0 know their slide's file. Nothing new is recorded this way."""

import hashlib

import openslide

from napari_ttt.slides.readers.held_files import HeldFile

_HASHED_BYTES = 2**18
_HASHED_PARTS = 512


def of_tiff(file: HeldFile, is_ome: bool) -> str | None:
    if is_ome or openslide.OpenSlide.detect_format(file.lasting_path) in (None, "dicom"):
        return by_samples(file)
    try:
        with openslide.OpenSlide(file.lasting_path) as handle:
            return handle.properties.get(openslide.PROPERTY_NAME_QUICKHASH1) or by_samples(file)
    except openslide.OpenSlideError:
        return None


def by_samples(file: HeldFile) -> str:
    digest = hashlib.sha256(str(file.size).encode())
    for start in range(0, file.size, max(_HASHED_BYTES, file.size // _HASHED_PARTS)):
        digest.update(file.read(start, _HASHED_BYTES))
    return digest.hexdigest()
