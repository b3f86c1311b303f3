"""RGB layers that other plugins opened, as slides."""

from pathlib import Path

import napari
import numpy as np
from napari.layers import Image

from napari_ttt.slides.readers.array import ArrayReader
from napari_ttt.slides.slide import Slide
from napari_ttt.viewer.reader import OWN_KEY, SLIDE_KEY


def foreign_layers(viewer: napari.Viewer) -> list[Image]:
    images = (layer for layer in viewer.layers if isinstance(layer, Image) and layer.rgb and layer.ndim == 2)
    return [layer for layer in images if not {OWN_KEY, SLIDE_KEY} & layer.metadata.keys()]


def slide_of(layer: Image) -> Slide:
    """Its scale counts only where its units are a length."""
    reader = ArrayReader(list(layer.data) if layer.multiscale else [layer.data])
    reader.name = "a napari layer"
    reader.spacing_source = "the layer's scale"
    if all(unit.is_compatible_with("um") for unit in layer.units):
        y, x = ((np.abs(size) * unit).m_as("um") for size, unit in zip(layer.scale, layer.units, strict=True))
        reader.spacing = (float(x), float(y))
    return Slide(Path(layer.name.replace("/", "_").strip(".") or "layer"), reader)
