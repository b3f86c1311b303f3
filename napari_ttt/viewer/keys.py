"""Keys on the canvas. napari leaves these letters free, whichever layer is selected."""

from collections.abc import Callable
from functools import partial

import napari
from napari.layers import Layer

from napari_ttt.viewer.state import Comparison, Topic
from napari_ttt.viewer.workspace import Workspace

COMPARISON_KEYS = {
    Comparison.UNADAPTED: "U",
    Comparison.CURTAIN: "H",
    Comparison.CHANGED: "J",
    Comparison.SIDE_BY_SIDE: "K",
}
NEXT_REGION_KEY = "N"
CANCEL_KEY = "Q"


def bind_keys(viewer: napari.Viewer, workspace: Workspace) -> None:
    actions: dict[str, Callable[[], None]] = {
        key: partial(_toggle, workspace, each) for each, key in COMPARISON_KEYS.items()
    }
    actions |= {NEXT_REGION_KEY: workspace.regions.recall_next, CANCEL_KEY: workspace.cancel_or_resume}
    for key, action in actions.items():
        viewer.bind_key(key, lambda _, action=action: action(), overwrite=True)


def bind_digits(layer: Layer, workspace: Workspace) -> None:
    """They are the classes' numbers. The selected layer gets a key before the viewer, and would change its mode."""
    for digit in range(10):
        layer.bind_key(str(digit), lambda _, digit=digit: workspace.digit_pressed.emit(digit), overwrite=True)


def _toggle(workspace: Workspace, comparison: Comparison) -> None:
    is_shown = workspace.state.display.comparison is comparison
    workspace.maps.show(comparison=Comparison.ADAPTED if is_shown else comparison, topic=Topic.ADAPT, score=None)
