"""Class colours and numbers, with each class's area before and after adapting."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor

from napari_ttt.analysis.colours import Key, class_colours
from napari_ttt.viewer.docks.table import Table
from napari_ttt.viewer.scene import Scene
from napari_ttt.viewer.state import State

_ROWS_SHOWN = (4, 9)


class Legend(Table):
    def __init__(self) -> None:
        super().__init__("Area of each class in the selected region, or on the whole slide")

    def show_key(self, state: State, scene: Scene | None) -> None:
        analysis = state.analysis
        self.setVisible(analysis is not None)
        if analysis is None or scene is None:
            return
        key = key_for(state, scene)
        self.fill(key.header, key.rows)
        self.verticalHeader().setVisible(scene.key is None)  # its numbers are the gallery's keys
        for index, colour in enumerate(key.colours):
            self.item(index, 0).setData(Qt.ItemDataRole.DecorationRole, QColor(*colour.tolist()))
        # One height for every map, so that the controls below stay under the mouse.
        rows = int(np.clip(len(analysis.classes), *_ROWS_SHOWN))
        self.setFixedHeight((rows + 1) * self.line_px + 2 * self.frameWidth() + 2)


def figure_key(state: State, scene: Scene) -> Key:
    """The dock has a probability's ramp above the legend, and a figure needs it in the legend's place."""
    display = state.display
    if scene.key or display.probability_of is None or state.analysis is None:
        return key_for(state, scene)
    name = state.analysis.classes[display.probability_of]
    return Key.of_ramp(f"Probability of {name} (faint below {display.threshold:g})", 0, 1)


def key_for(state: State, scene: Scene) -> Key:
    if scene.key:
        return scene.key
    assert state.analysis is not None
    classes = state.analysis.classes
    baseline = "As saved" if state.analysis.basis.model.config.adapted_by else "Unadapted"
    if state.result:
        scope = "In the region"
        maps = [(baseline, scene.baseline or state.result.before), *list(scene.readings.items())[-1:]]
    else:
        whole = state.analysis.class_map
        scope = "Whole slide" if whole and whole.is_complete else "So far"
        maps = [(baseline, whole)]
    areas = [each.areas_mm2 if each else None for _, each in maps]
    rows = [[name, *(_area_text(values, index) for values in areas)] for index, name in enumerate(classes)]
    return Key([scope, *(f"{name}, mm²" for name, _ in maps)], rows, class_colours(len(classes)))


def _area_text(areas_mm2: np.ndarray | None, index: int) -> str:
    if areas_mm2 is None:
        return ""
    if areas_mm2[index] == 0:
        return "–"
    return f"{areas_mm2[index]:.{4 if areas_mm2.sum() < 1 else 2}f} ({areas_mm2[index] / areas_mm2.sum():.0%})"
