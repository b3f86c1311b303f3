"""Methods with their settings, written as text: `adabn`, or `adabn:scope=slide,prior=16`."""

from napari_ttt.adaptation.api import configure
from napari_ttt.adaptation.method import Method
from napari_ttt.errors import Error


def parse_contender(text: str) -> Method:
    name, _, listed = text.partition(":")
    pairs = [pair.partition("=") for pair in listed.split(",") if pair.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise Error(f"{text!r} cannot be read: write a method's settings as in adabn:scope=slide,prior=16.")
    return configure(name.strip().lower(), {key.strip().replace("-", "_"): value.strip() for key, _, value in pairs})


def step_size_contender(step_size: float) -> str:
    return f"ttt-simclr:step_size={step_size:g}"
