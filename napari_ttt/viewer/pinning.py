"""Keeping a layer where the slide's coordinates put it."""

import numpy as np
from napari.layers import Layer
from napari.utils.events import Event


def pin(layer: Layer) -> None:
    """Shut out napari's transform mode, and undo a transform that a linked layer passes on."""
    layer.mode = "pan_zoom"
    _refuse_editing(layer)
    _undo_transform(layer)
    layer.help = ""
    layer.events.help.connect(_withdraw_invitation)
    layer.events.editable.connect(_editable_changed)
    layer.events.affine.connect(_transform_changed)


def _withdraw_invitation(event: Event) -> None:
    event.source.help = ""  # napari's status bar would offer the key of that mode


def _editable_changed(event: Event) -> None:
    _refuse_editing(event.source)


def _transform_changed(event: Event) -> None:
    _undo_transform(event.source)


def _refuse_editing(layer: Layer) -> None:
    layer.editable = False  # napari turns it on again whenever the layer's data is set


def _undo_transform(layer: Layer) -> None:
    identity = np.eye(layer.ndim + 1)
    if not np.array_equal(layer.affine.affine_matrix, identity):
        layer.affine = identity
