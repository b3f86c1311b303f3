"""Checking what the slide calls are given."""

from numbers import Integral

from napari_ttt.errors import Error
from napari_ttt.models.model import Model
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide


def check_arguments(slide: object, model: object, region: object) -> None:
    check_place(slide, region)
    if not isinstance(model, Model):
        raise _wrong("model", model, "load_model(name)")


def check_place(slide: object, region: object) -> None:
    if not isinstance(slide, Slide):
        raise _wrong("slide", slide, "open_slide(path)")
    if not isinstance(region, Region | None):
        raise _wrong("region", region, "Region.box(x, y, width, height), or None")


def check_seed(seed: object) -> None:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise Error(f"A seed of {seed} cannot be used: give a whole number, 0 or more.")


def _wrong(name: str, value: object, way: str) -> Error:
    return Error(f"The {name} cannot be a {type(value).__name__}: pass {way}.")
