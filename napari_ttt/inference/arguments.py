"""Checking what the four slide calls are given."""

from napari_ttt.errors import Error
from napari_ttt.models.model import Model
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide


def check_arguments(slide: object, model: object, region: object) -> None:
    for name, value, is_right, way in (
        ("slide", slide, isinstance(slide, Slide), "open_slide(path)"),
        ("model", model, isinstance(model, Model), "load_model(name)"),
        ("region", region, isinstance(region, Region | None), "Region.box(x, y, width, height), or None"),
    ):
        if not is_right:
            raise Error(f"The {name} cannot be a {type(value).__name__}: pass {way}.")
