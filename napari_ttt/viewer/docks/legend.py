"""Class colours and numbers, with each class's area before and after adapting."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor

from napari_ttt.analysis.colours import Key, class_colours
from napari_ttt.viewer.docks.table import Table
from napari_ttt.viewer.scene import Scene
from napari_ttt.viewer.state import Analysis, Display

_ROWS_SHOWN = (4, 9)


class Legend(Table):
    def __init__(self) -> None:
        super().__init__("Area of each class in the selected region, or on the whole slide")

    def show_key(self, analysis: Analysis | None, scene: Scene | None) -> None:
        self.setVisible(analysis is not None)
        if analysis is None or scene is None:
            return
        key = key_for(analysis, scene)
        self.fill(key.header, key.rows)
        self.verticalHeader().setVisible(scene.key is None)  # its numbers are the gallery's keys
        for index, colour in enumerate(key.colours):
            self.item(index, 0).setData(Qt.ItemDataRole.DecorationRole, QColor(*colour.tolist()))
        # One height for every map, so that the controls below stay under the mouse.
        rows = int(np.clip(len(analysis.model.classes), *_ROWS_SHOWN))
        self.setFixedHeight((rows + 1) * self.line_px + 2 * self.frameWidth() + 2)


def figure_key(analysis: Analysis, scene: Scene, display: Display) -> Key:
    """The dock has a probability's ramp above the legend, and a figure needs it in the legend's place."""
    if scene.key or display.probability_of is None:
        return key_for(analysis, scene)
    name = analysis.model.classes[display.probability_of]
    return Key.of_ramp(f"Probability of {name} (faint below {display.threshold:g})", 0, 1)


def key_for(analysis: Analysis, scene: Scene) -> Key:
    if scene.key:
        return scene.key
    classes, result, class_map = analysis.model.classes, analysis.selected, analysis.class_map
    areas: dict[str, np.ndarray | None] = {}
    baseline = analysis.baseline.partition(" (")[0]
    if result:
        before = result.before.probabilities if scene.baseline is None else scene.baseline
        for name, values in [(baseline, before), *list(scene.readings.items())[-1:]]:
            labels = values.argmax(1)[values.any(1)]
            areas[name] = np.bincount(labels, minlength=len(classes)) * analysis.cell_mm2
    else:
        areas[baseline] = class_map.counts * analysis.cell_mm2 if class_map else None
    scope = "In the region" if result else "Whole slide" if class_map and class_map.is_complete else "So far"
    rows = [[name, *(_area_text(values, index) for values in areas.values())] for index, name in enumerate(classes)]
    return Key([scope, *(f"{name}, mm²" for name in areas)], rows, class_colours(len(classes)))


def _area_text(areas_mm2: np.ndarray | None, index: int) -> str:
    if areas_mm2 is None:
        return ""
    if areas_mm2[index] == 0:
        return "–"
    return f"{areas_mm2[index]:.{4 if areas_mm2.sum() < 1 else 2}f} ({areas_mm2[index] / areas_mm2.sum():.0%})"
